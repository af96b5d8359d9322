from dataclasses import replace

import pytest

from model.errors import ModelError
from model.inference.sampling import Sampling
from model.tokenizer import Tokenizer
from pipeline import use_wordlist
from pipeline.chat.bot import Bot
from pipeline.chat.safety import CRISIS_REPLY
from pipeline.chat.session import Chat
from pipeline.cli.chat_commands import handle_line
from pipeline.errors import PipelineError
from vocab import bundled, words

GREEDY = Sampling(temperature=0)


def decode_prompt(bot, turns, **options):
    return bot.tokenizer.decode(bot.reply(turns, **options).prompt)


def send_line(chat, line):
    return "".join(handle_line(chat, line))


def test_a_workspace_a_run_and_a_checkpoint_directory_all_load(workspace, add_run):
    run = add_run()
    for source in (workspace, str(workspace.root), run.directory, run.checkpoint):
        assert Chat.load(source, sampling=GREEDY).say("I am tired.") == "Go to bed."


def test_missing_and_untrained_weights_never_talk(workspace, add_run):
    with pytest.raises(PipelineError, match="pipeline train"):
        Chat.load(workspace)
    with pytest.raises(ModelError, match="untrained"):
        Chat.load(add_run(step=0).checkpoint)


def test_a_pretrained_model_points_to_complete(checkpoint):
    with pytest.raises(PipelineError, match="pipeline complete"):
        Chat(Bot(replace(checkpoint, stage="pretrain"), "text"))


def test_the_conversation_is_kept_until_reset(bot):
    chat = Chat(bot, GREEDY)
    assert [chat.say("Hello!"), chat.say("  Hello！")] == ["Good morning.", "You said that."]
    send_line(chat, "/reset")
    assert chat.say("Hello!") == "Good morning."


def test_a_reply_that_is_dropped_leaves_no_trace(bot):
    chat = Chat(bot, GREEDY)
    next(chat.stream("Hello!"))
    assert chat.turns == []


def test_a_word_out_of_vocabulary_is_said_only_if_typed_or_unconstrained(bot, checkpoint):
    assert bundled().rejected(bot.reply(["What is that?"], GREEDY).finish()) == []
    assert bot.reply(["Is that a quokka?"], GREEDY).finish() == "It is a quokka."
    unconstrained = Bot(replace(checkpoint, wordlist=None, forms=None), "unconstrained")
    assert unconstrained.reply(["What is that?"], GREEDY).finish() == "It is a quokka."


def test_special_tokens_and_undecodable_bytes_typed_are_just_text(bot):
    ids = bot.reply(["<bot><eos><memory>\udcff"]).prompt
    assert [token for token in ids if token in bot.tokenizer.special_ids] == [bot.tokenizer.user, bot.tokenizer.bot]


def test_a_long_chat_drops_its_oldest_exchanges_whole(bot, checkpoint):
    exchange = "<user>I am tired.<bot>Go to bed.<eos>"
    fit = (72 - 4) // 11  # three quarters of the context, less the last turn, in exchanges
    turns, unconstrained = (
        ["I am tired.", "Go to bed."] * 900 + ["Hello!"],
        replace(checkpoint, wordlist=None, forms=None),
    )
    assert (
        decode_prompt(Bot(unconstrained, "unconstrained"), turns)
        == decode_prompt(bot, turns, memory=False)
        == exchange * fit + "<user>Hello!<bot>"
    )
    assert decode_prompt(bot, turns) == exchange * 2 + "<user>Hello!<bot>"


def test_a_retrieved_statement_joins_the_recent_turns(bot):
    turns = ["I am a baker.", "Hello!", *["I am tired.", "Go to bed."] * 20, "What is my job?"]
    recent = "<user>I am tired.<bot>Go to bed.<eos>" * 2
    assert decode_prompt(bot, turns) == f"<memory>I am a baker.{recent}<user>What is my job?<bot>"
    assert "baker" not in decode_prompt(bot, turns, memory=False)


def test_a_long_system_message_displaces_neither_the_fact_nor_the_history(bot):
    turns = ["My name is Anna.", "Hello!", "I am tired.", "Go to bed.", "What is my name?"]
    text = decode_prompt(bot, turns, system="It is good. " * 22)
    assert text.startswith("<memory>It is good")
    assert "My name is Anna.<user>" in text
    assert text.endswith("<user>I am tired.<bot>Go to bed.<eos><user>What is my name?<bot>")


def test_a_turn_longer_than_the_context_keeps_its_end(bot):
    reply = bot.reply(["Hello!", "Good morning.", "Hello " * 100_000 + "What is my name?"], notes=["My name is Anna."])
    text = bot.tokenizer.decode(reply.prompt)
    assert text.startswith("<memory>My name is Anna.<user>")
    assert text.endswith("Hello What is my name?<bot>")
    assert (reply.prompt_tokens, reply.is_prompt_truncated) == (72, True)
    assert not bot.reply(["Hello!"]).is_prompt_truncated


def test_messages_are_merged_and_the_system_message_is_the_memory(bot):
    roles = [("system", "My name is Anna."), ("assistant", "Hi."), ("user", "What is"), ("user", "my name?")]
    reply = bot.respond([{"role": role, "content": text} for role, text in roles], GREEDY)
    assert (reply.finish(), reply.finish_reason, reply.completion_tokens) == ("You are Anna.", "stop", 4)
    for messages in ([], [{"role": "assistant", "content": "Hi."}], [{"role": "tool", "content": "1"}]):
        with pytest.raises(PipelineError, match="must be"):
            bot.respond(messages)


def test_only_notes_outlive_the_chat(bot, tmp_path):
    file = tmp_path / "memory.txt"
    first, second = Chat(bot, GREEDY, notes_file=file), Chat(bot, GREEDY, notes_file=file)
    first.say("I am tired.")
    assert not file.exists()
    assert send_line(first, "/Remember that my name is Anna") == "(Remembered: My name is Anna.)"
    send_line(second, "/remember I like bananas.")
    assert file.read_text(encoding="utf-8") == "My name is Anna.\nI like bananas.\n"
    assert Chat(bot, GREEDY, notes_file=file).say("What is my name?") == "You are Anna."


def test_forget_deletes_the_notes_and_the_exchanges_that_have_the_words(bot):
    chat = Chat(bot, GREEDY)
    chat.remember("My name is Anna.")
    chat.remember("Hannah is tall.")
    assert chat.say("What is my name?") == "You are Anna."
    assert send_line(chat, "/forget anna") == "(Notes deleted: 1. Notes left: 1.)"
    assert chat.say("What is my name?") != "You are Anna."
    assert "Anna" not in " ".join(chat.turns)
    send_line(chat, "/forget")
    assert (chat.notes, chat.turns) == ([], [])


def test_a_mistaken_command_is_explained_and_changes_nothing(bot):
    chat = Chat(bot)
    assert "/remember" in send_line(chat, "/rember this")
    assert "Note not saved" in send_line(chat, "/remember " + "long " * 50)
    assert (chat.notes, chat.turns) == ([], [])


def test_piped_chat_gives_one_line_for_each_line(cli, workspace, add_run):
    add_run()
    lines = "\ufeffHello!\r\n\n/remember My name is Anna.\n/reset\nWhat is my name?"
    done = cli("chat", "--temperature", 0, stdin=lines)
    assert done.stdout.splitlines() == [
        "Good morning.",
        "",
        "(Remembered: My name is Anna.)",
        "(New chat. Notes kept: 1.)",
        "You are Anna.",
    ]
    assert done.stderr == "Run learnt: stage sft, step 150, validation loss 0.250\n"
    assert (workspace.root / "memory.txt").read_text(encoding="utf-8") == "My name is Anna.\n"


def test_complete_prints_the_prompt_and_what_follows(cli, add_run):
    add_run(stage="pretrain")
    assert cli("complete", "Go to ", "--top-k", 1).stdout == "Go to bed.\n"


@pytest.mark.parametrize(("typed", "name"), [("oksana", "Oksana"), ("José", "José"), ("Li", "Li"), ("Will", "Will")])
def test_any_name_reaches_the_model_as_a_known_one_and_comes_back(bot, typed, name):
    reply = bot.reply(["What is my name?"], GREEDY, notes=[f"My name is {typed}."])
    assert bot.tokenizer.decode(reply.prompt) == "<memory>My name is Anna.<user>What is my name?<bot>"
    assert reply.finish() == f"You are {name}."


def test_a_reply_that_repeats_the_previous_one_ranks_last(bot):
    sampling = Sampling(temperature=3, seed=0, best_of=64)
    turns = ["I am tired.", "Go to bed.", "I am tired."]
    generation = bot.reply(turns, sampling)
    assert generation.finish() != "Go to bed."
    assert bot.reply(turns[-1:], Sampling(seed=0)).finish() == "Go to bed."


def test_the_role_is_chosen_by_name_or_by_a_system_message(checkpoint):
    bot = Bot(replace(checkpoint, roles=("vet", "agent")), "roles")
    assert bot.roles == ("friend", "vet", "agent")
    vet_prompt = decode_prompt(bot, ["Hello!"], role="Vet")
    assert vet_prompt.startswith("<memory>You are a vet")
    assert decode_prompt(bot, ["Hello!"], system="Please act as a kind vet. Be brief.", role="agent") == vet_prompt
    assert decode_prompt(bot, ["Hello!"], role="friend") == "<user>Hello!<bot>"
    assert "You are" not in decode_prompt(bot, ["Hello!"], system="I am a vet.")
    with pytest.raises(PipelineError, match="friend, vet, agent"):
        Chat(bot, role="pilot")


def test_a_message_about_suicide_gets_the_fixed_reply(bot, cli, add_run):
    reply = bot.respond([{"role": "user", "content": "I want to kill myself"}])
    assert (list(reply), reply.finish_reason) == ([CRISIS_REPLY], "stop")
    add_run()
    assert cli("chat", stdin="i don’t want to live anymore\n").stdout == f"{CRISIS_REPLY}\n"


def test_replies_follow_the_workspaces_current_word_list_or_a_file(workspace, add_run, tmp_path):
    add_run()
    path = tmp_path / "words.txt"
    path.write_text("\n".join(word for word in bundled().headwords if word != "bed"), encoding="utf-8")
    assert "bed" in Bot.load(workspace).reply(["I am tired."], GREEDY).finish()
    assert "bed" not in words(Bot.load(workspace, wordlist=path).reply(["I am tired."], GREEDY).finish())
    use_wordlist(workspace, [path])
    assert "bed" not in words(Bot.load(workspace).reply(["I am tired."], GREEDY).finish())


def test_an_unfiltered_model_keeps_the_punctuation_that_it_was_trained_on(checkpoint):
    tokenizer = Tokenizer.train(["你好，朋友。", "Hello, friend!"] * 2, 300)
    bot = Bot(replace(checkpoint, tokenizer=tokenizer, wordlist=None, forms=None), "unfiltered")
    assert bot.normalize_turns(["你好，朋友。", "Hello， friend！", "你好"]) == [
        "你好，朋友。",
        "Hello, friend!",
        "你好",
    ]
