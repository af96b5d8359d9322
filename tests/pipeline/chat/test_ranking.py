from pipeline.chat.ranking import ReplyFilter


def test_repetitions_are_rejected():
    reply_filter = ReplyFilter(["Hi.", "Hi! How are you?", "Fine.", "Good.", "I ran."], statements=[], names=[])
    assert all(map(reply_filter.rejects, ["Good.", "I ran.", "Nice! How are you?"]))
    assert not reply_filter.rejects("Nice! How far?")


def test_an_answer_must_use_the_retrieved_statement_and_its_name():
    reply_filter = ReplyFilter(["What is my job?"], ["My job is baker."], names=[])
    assert reply_filter.rejects("Your job is nurse.")
    assert not reply_filter.rejects("You are a baker.")
    reply_filter = ReplyFilter(["Who am I?"], ["People call me Sam."], names=["Sam"])
    assert reply_filter.rejects("People call you Zoe.")
    assert not reply_filter.rejects("You're Sam.")
