from pathlib import Path

import pytest

from vocab import bundled, forms_of, words
from vocab.resources import DATA_DIRECTORY, load_core_words, read_data_lines

INPUT_DIRECTORY = Path(__file__).parents[2] / "scripts" / "wordlist"


def test_there_are_5000_headwords_with_their_forms():
    headwords = bundled().headwords
    assert len(headwords) == 5000
    assert set(load_core_words()) <= set(headwords)
    assert all(forms[0] == word and forms_of(word).issuperset(forms) for word, forms in headwords.items())
    assert not {"went", "children", "going", "cats", "colour"} & set(headwords)


def test_the_checker_sees_every_form_as_one_word():
    assert [form for form in bundled().forms if words(form) != [form]] == []


def test_proper_names_are_accepted_but_are_not_headwords():
    wordlist = bundled()
    proper_names = wordlist.names + wordlist.countries + wordlist.languages
    assert all(name.istitle() and name.lower() not in wordlist.headwords for name in proper_names)
    assert wordlist.rejected(" ".join(proper_names)) == []


def test_no_offensive_word_is_in_the_list_or_the_lexicon():
    lines = (INPUT_DIRECTORY / "offensive.txt").read_text(encoding="utf-8").splitlines()[1:]
    lexicon = set(" ".join(read_data_lines("lexicon.csv")).replace(",", " ").split())
    assert set(" ".join(lines).split()) & (bundled().forms | lexicon) == set()


def test_the_script_rebuilds_the_committed_files():
    for package in ("wordfreq", "lemminflect", "breame"):
        pytest.importorskip(package, reason="needs the wordlist extra")
    from scripts.build_wordlist import build_data_files

    for name, lines in build_data_files().items():
        assert (DATA_DIRECTORY / name).read_text(encoding="utf-8").splitlines() == lines
