import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.pdf import write_pdf
from vocab import WordList, WordListError, bundled, read_wordlist
from vocab.readers.entries import Entry
from vocab.readers.lines import parse_line_entries
from vocab.resources import load_core_words

LEVEL_BY_WORD = {"dog": "A1", "good": "A1", "house": "A1", "water": "A1", "cloud": "A2", "ladder": "B1", "wander": "B2"}
PAIRS = list(LEVEL_BY_WORD.items())

FIRST_PAGE = """The Oxford 3000™
A made-up sample of core words for learners, from A1 to B2 level.
a,\xa0an indefinite article A1
all\xa0right adj./adv., exclam. A2
bank (money) n. A1
be v., auxiliary v. A1
could modal v. A1
DVD n. A1
eat v. A1
good adj.B1
light (from a lamp) n.,
adj. A1, v. A2
lion noun. A2
number n. A1, v. B2
o’clock adv. A1
part-time adj B2
© Oxford University Press 1 / 2The Oxford 3000™"""
SECOND_PAGE = """résumé n. B2
second1 (unit of time) det./
number A1, adv. A2
six number A1
sock n., v.
A2
tear1 v., n. B2
the definite article A1
T-shirt n. A1
© Oxford University Press 2 / 2"""
OXFORD_5000_PAGE = "The Oxford 5000™\nThe words beyond the core list.\nabolish v. C1\nglimpse n. C1\nwander v. B2"


def write_file(directory, name, text):
    (directory / name).write_text(text, encoding="utf-8", newline="")
    return directory / name


def get_added_headwords(wordlist):
    return set(wordlist.headwords) - set(load_core_words())


def format_table(rows, delimiter=","):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(rows)
    return buffer.getvalue()


def test_oxford_pdf_entry_formats(tmp_path):
    pdf = write_pdf(tmp_path / "3000.pdf", FIRST_PAGE, SECOND_PAGE)
    a1 = {"bank", "dvd", "eat", "light", "number", "t-shirt"}
    a2 = {"right", "lion", "sock"}
    assert get_added_headwords(read_wordlist([pdf], "A1")) == a1
    assert get_added_headwords(read_wordlist([pdf], "a2")) == a1 | a2
    complete = read_wordlist([pdf])
    assert get_added_headwords(complete) == a1 | a2 | {"good", "part", "time", "resume", "tear"}
    assert complete.rejected("Wow, Anna tore two T-shirts and her résumé. Money, lamp!") == ["money", "lamp"]


def test_a_damaged_pdf_is_refused(tmp_path):
    complete = write_pdf(tmp_path / "a.pdf", FIRST_PAGE).read_bytes()
    for damaged in (
        complete[:-40],
        complete.replace(b"/Resources <<", b"/Resources 7 <<").replace(b"/Kids [", b"/Kids 7"),
    ):
        (tmp_path / "a.pdf").write_bytes(damaged)
        with pytest.raises(WordListError, match=r"a\.pdf: the PDF is damaged"):
            read_wordlist(tmp_path / "a.pdf")


def test_level_beside_a_level_is_a_word():
    assert parse_line_entries("dog A1\nlevel B1\ncat A1") == [("dog", "A1"), ("level", "B1"), ("cat", "A1")]
    assert parse_line_entries("level B1\ndog\ncat") == [("dog", "B1"), ("cat", "B1")]


def test_the_5000_pdf_needs_the_3000(tmp_path):
    oxford_5000_pdf = write_pdf(tmp_path / "5000.pdf", OXFORD_5000_PAGE)
    with pytest.raises(WordListError, match=r"lacks basic ones \(the, be, go"):
        read_wordlist([oxford_5000_pdf])
    both = [write_pdf(tmp_path / "3000.pdf", FIRST_PAGE, SECOND_PAGE), oxford_5000_pdf]
    assert get_added_headwords(read_wordlist(both)) - get_added_headwords(read_wordlist(both, "B2")) == {
        "abolish",
        "glimpse",
    }


def test_pdf_sorted_by_level(tmp_path):
    first = "The Oxford 3000™ by CEFR level\nSome words to learn first, by level.\nA1\ndog n.\ngood adj.,\nn.\nhouse n."
    pdf = write_pdf(tmp_path / "levels.pdf", first, "water n., v.\nA2\ncloud n.\nB1\nladder n.\nB2\nwander v.")
    assert get_added_headwords(read_wordlist([pdf], "A1")) == {"dog", "good", "house", "water"}
    assert get_added_headwords(read_wordlist([pdf], "B1")) == set(LEVEL_BY_WORD) - {"wander"}


FIELDS = ["word", "type", "cefr", "definition", "example"]
RECORDS = [[word, "noun", level.lower(), "a zorb; or, a blick", 'Say "zorb".\nNow.'] for word, level in PAIRS]
RECORDS += [["dog", "verb", "c1", "", ""], ["", "noun", "a1", "", ""], ["wander", "noun", "", "", ""]]
OXFORD_ROWS = [["", *FIELDS], *([number, *record] for number, record in enumerate(RECORDS))]
FILES_WITH_LEVELS = {
    "oxford.csv": format_table(OXFORD_ROWS),
    "oxford.json": json.dumps({str(n): dict(zip(FIELDS, row, strict=True)) for n, row in enumerate(RECORDS)}),
    "semicolons.CSV": "\ufeff" + format_table(OXFORD_ROWS, ";"),
    "titled.csv": format_table(
        [["Vocabulary", ""], [], ["Level", " Head Word "], *(pair[::-1] for pair in PAIRS), ["", ""]]
    ),
    "headless.csv": format_table((number, word, "noun", level) for number, (word, level) in enumerate(PAIRS)),
    "table.txt": format_table([["word", "level"], *PAIRS]),
    "tabs.txt": format_table(PAIRS, "\t"),
    "inline.txt": "\n".join(f"{word} ({level})" for word, level in PAIRS),
    "headings.txt": "A1\ndog, good, house, water\n\n## Level A2\ncloud\nB1:\nladder\nB2\nwander",
    "by_word.json": json.dumps(LEVEL_BY_WORD),
    "by_level.json": json.dumps({"A1": list(LEVEL_BY_WORD)[:4], "A2": ["cloud"], "B2": ["ladder", "wander"]}),
}
FILES_WITHOUT_LEVELS = {
    "lines.txt": "\n".join(LEVEL_BY_WORD),
    "windows.txt": "\ufeff" + "\r\n\r\n".join(f" {word.upper()} " for word in LEVEL_BY_WORD),
    "titled.txt": "My class list\n# autumn term\n" + "\n".join(f"{n}. {word}" for n, word in enumerate(LEVEL_BY_WORD)),
    "defined.txt": "\n".join(f"- {word} - a kind of zorb" for word in LEVEL_BY_WORD),
    "spaces.txt": " ".join(LEVEL_BY_WORD),
    "inflected.txt": "the\nbe\ndogs\ngood\nhouses\nwater\nclouds\nladders\nwandered\nB\nEnglish",
    "column.csv": "Headword\n" + "\n".join(LEVEL_BY_WORD),
    "row.csv": ",".join(LEVEL_BY_WORD),
    "translated.csv": format_table([["German", "English"], *(["Wort", word] for word in LEVEL_BY_WORD)]),
    "array.json": json.dumps({"title": "Zorb", "words": list(LEVEL_BY_WORD)}),
}


@pytest.mark.parametrize("name", FILES_WITH_LEVELS)
def test_files_with_levels(tmp_path, name):
    path = write_file(tmp_path, name, FILES_WITH_LEVELS[name])
    assert get_added_headwords(read_wordlist([path])) == set(LEVEL_BY_WORD)
    assert get_added_headwords(read_wordlist([path], "A2")) == set(LEVEL_BY_WORD) - {"ladder", "wander"}


@pytest.mark.parametrize("name", FILES_WITHOUT_LEVELS)
def test_files_without_levels(tmp_path, name):
    path = write_file(tmp_path, name, FILES_WITHOUT_LEVELS[name])
    assert get_added_headwords(read_wordlist([path])) == set(LEVEL_BY_WORD)
    with pytest.raises(WordListError, match="no CEFR levels"):
        read_wordlist([path], "B1")


def test_labels_are_words_in_a_plain_list(tmp_path):
    path = write_file(tmp_path, "list.txt", "\n".join([*LEVEL_BY_WORD, "noun", "phone number", "word", "colour"]))
    wordlist = read_wordlist(path)
    assert get_added_headwords(wordlist) == {*LEVEL_BY_WORD, "noun", "phone", "number", "word", "colour"}
    assert wordlist.rejected("Hmm, Sam's dogs weren't in Japan on Monday. The colors are better, colours too.") == []
    assert wordlist.names == bundled().names
    assert WordList.loads(wordlist.dumps()).forms == wordlist.forms


def test_a_file_without_levels_is_kept_whole_beside_a_graded_one(tmp_path):
    paths = [
        write_file(tmp_path, "oxford.csv", FILES_WITH_LEVELS["oxford.csv"]),
        write_file(tmp_path, "mine.txt", "pizza"),
    ]
    assert get_added_headwords(read_wordlist(paths, "A1")) == {"dog", "good", "house", "water", "pizza"}


def test_required_basic_word_count_grows_with_the_list(tmp_path):
    advanced = [word for word in bundled().headwords if len(word) > 8]
    with pytest.raises(WordListError, match="lacks basic ones"):
        read_wordlist([write_file(tmp_path, "hard.txt", "\n".join([*advanced, *LEVEL_BY_WORD]))])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.txt", b"\n", "holds no word list"),
        ("empty.csv", b"word,level\n", "holds no word list"),
        ("story.txt", b"The dog and I go to the house every day.", "holds no word list"),
        ("latin.txt", b"caf\xe9", "not UTF-8"),
        ("cut.json", b'{"0": {"word"', "line 1"),
        ("fake.pdf", b"dog", "PDF is damaged"),
        ("two.csv", b"dog,Hund\nhouse,Haus\nwater,Wasser", "calls the right one 'word'"),
        ("missing.txt", None, "Cannot read"),
    ],
)
def test_unreadable_files_are_named_with_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(WordListError, match=cause) as error_info:
        read_wordlist([tmp_path / name])
    assert name in str(error_info.value)


def test_oversized_file_and_invalid_level_are_rejected(tmp_path):
    path = write_file(tmp_path, "huge.txt", "dog\n" * 5_000_001)
    with pytest.raises(WordListError, match="over 20 MB"):
        read_wordlist([path])
    with pytest.raises(WordListError, match="not a CEFR level"):
        read_wordlist([path], "D1")


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["table", "number", "noun", "article", "next to", "a, an", "lie2 (tell a lie)"]),
            st.sampled_from(["n.", "adj", "modal v.", "n., v.", "det./pron.", "n.,\nadj.", "det./\nnumber"]),
            st.sampled_from(["A1", "B2", "C1"]),
        ),
        min_size=1,
    )
)
def test_any_run_of_oxford_entries_is_read_back(rows):
    text = "\n".join(" ".join(row) for row in [("go", "v.", "A1")] * len(rows) * 2 + rows)
    assert parse_line_entries(text)[-len(rows) :] == [Entry(word, level) for word, _, level in rows]
