import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from vocab import WordList, WordListError, bundled, forms_of, normalize, words

FRAGMENTS = [
    "the",
    "I",
    "cat",
    "Zorb",
    "zorbs",
    "pizzas",
    "glimpse",
    "childs",
    "x",
    "t",
    "s",
    "m",
    "re",
    "n't",
    "p",
    "do",
]
FRAGMENTS += ["3", "rd", "안녕", "é", "😀", "'", "’", " ’ ", " ' ", "-", ".", " . ", "？", " ", " ", " ", "\n"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join) | st.text(max_size=20)
small_wordlist = WordList({"the": ("the",), "i": ("i",), "cat": ("cat", "cats"), "do": ("do",)})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "HELLO, Maria! How are you?",
        "I’m sure they've gone, but she won't and I ’ m late . Do n't go .",
        "Tom's dog, the dogs' bowls and James's 'new' cat",
        "a well-known twenty-one-year-old co-worker in a T-shirt, once-a-week e-mails, Wi-Fi",
        "the 3rd, 11th or 21st at 7:30, 5pm, 6 a.m. or 7p.m. or 8 p . m . for $4.50, €1,000 or 5% in the 1990s",
        "My favourite colour is grey; my favorite color is gray. We travelled to the centre.",
        "café cafe cafe\u0301",
        "He has lain there. Websites and apps are proven.",
        "Mr. Lee and Dr Chen speak Korean in New Zealand on Friday at six o'clock.",
        "Environment？Great！ Wait… yes—no.\r\n\tNext\xa0line",
    ],
)
def test_in_vocabulary_text_is_accepted(text):
    assert bundled().rejected(text) == []


@pytest.mark.parametrize(
    ("text", "oov_words"),
    [
        ("childs informations advices goed sheeps", ["childs", "informations", "advices", "goed", "sheeps"]),
        ("Zorb's well-zorbed ZORB", ["zorb", "zorbed", "zorb"]),
        ("he'nt amn't you's dont cat've", ["he'nt", "amn't", "you's", "dont", "cat've"]),
        ("plan b, x and the 3th", ["b", "x", "th"]),
        ("hello 안녕 こんにちは привет नमस्ते", ["안녕", "こんにちは", "привет", "नमस्ते"]),
        ("c\u0430t b\xe0n ٣", ["c\u0430t", "b\xe0n", "٣"]),
        ("nice😀❤️", ["😀", "❤"]),
        ("one zorb\nblick two", ["zorb", "blick"]),
    ],
)
def test_oov_words_are_listed(text, oov_words):
    assert bundled().rejected(text) == oov_words


def test_words():
    assert words("It ’ s Tom's 2nd part-time T-shirt, 7:30.") == ["it's", "tom", "part", "time", "t-shirt"]


def test_a_cached_chunk_does_not_hide_a_split_contraction():
    wordlist = small_wordlist.with_words(["s", "n't"])
    assert wordlist.rejected("s ' the n't cat") == ["then't"]
    assert wordlist.rejected("n't") == wordlist.rejected("' s the") == []
    assert wordlist.rejected("the ' s") == ["the's"]
    assert wordlist.rejected("the n't") == ["then't"]


@settings(max_examples=400)
@given(texts)
def test_the_fast_path_agrees_with_the_words(text):
    expected = [word for word in words(text) if word not in small_wordlist.forms]
    assert small_wordlist.rejected(text) == expected
    assert small_wordlist.rejected(text) == expected


@settings(max_examples=400)
@given(texts, st.data())
def test_approval_recovers_a_text_exactly_when_it_covers_the_rejected_words(text, data):
    oov_words = small_wordlist.rejected(text)
    approved = data.draw(st.lists(st.sampled_from([*oov_words, "zorb", "pizza", "x-ray", "well-zorbed"])))
    added = frozenset().union(*map(forms_of, approved))
    extended_wordlist = small_wordlist.with_words(approved)
    assert extended_wordlist.forms == small_wordlist.forms | added
    assert (extended_wordlist.rejected(text) == []) == added.issuperset(oov_words)
    assert small_wordlist.with_words(oov_words).rejected(text) == []


def test_with_words_does_not_mutate_the_list():
    extended_wordlist = bundled().with_words(["Glimpsed"])
    assert extended_wordlist.headwords["glimpse"] == ("glimpse", "glimpses", "glimpsed", "glimpsing")
    assert extended_wordlist.rejected("two glimpses") == []
    assert bundled().rejected("two glimpses") == ["glimpses"]


def test_serialization_round_trip():
    saved = bundled().with_words(["zorb", "안녕"])
    loaded = WordList.loads(saved.dumps())
    assert (loaded.headwords, loaded.forms, loaded.countries) == (saved.headwords, saved.forms, saved.countries)
    assert loaded.dumps() == saved.dumps()
    with pytest.raises(WordListError, match="damaged"):
        WordList.loads("[]")


@pytest.mark.parametrize(
    ("text", "normalized"),
    [
        ("Environment？Great！", "Environment? Great!"),
        ("I ’ m fine , thanks . It ' s $ 5 ( or 10 % ) !", "I'm fine, thanks. It's $5 (or 10%)!"),
        ("Do n't come at 5 p . m .", "Don't come at 5 p.m."),
        ("“Well…” she said—‘no’, 3–4", "\"Well...\" she said - 'no', 3-4"),
        (" one\t\ntwo\x00\u200b\xa0three ", "one two three"),
        ("Thanks.See you。Bye", "Thanks. See you. Bye"),
        ("ｈｅｌｌｏ ﬁsh", "hello fish"),
        ("Vie\u0302\u0323t", "Việt"),
    ],
)
def test_normalize(text, normalized):
    assert normalize(text) == normalized


@pytest.mark.parametrize(
    "text",
    [
        "좋아요 ㅋㅋ ㅠㅠ",
        "はい、Pythonです。ラーメン",
        "Tiếng Việt rất đẹp",
        "1½ m² is .5 :) at example.com",
        "Say 'so' now",
    ],
)
def test_normalize_preserves_normalized_text(text):
    assert normalize(text) == text


@settings(max_examples=400)
@given(texts | st.text(" .,?!;:%$()'\"aAnmpst5", max_size=14))
@example("( a )")
def test_normalize_is_idempotent_and_its_fast_path_misses_nothing(text):
    normalized = normalize(text)
    assert normalize(normalized) == normalized
    assert normalize("\u200b" + normalized) == normalized
