import pytest

from vocab import WordListError, forms_of, inflect


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("go", (None, "goes", "went", "gone", "going")),
        ("be", (None, "is", "was", "been", "being")),
        ("eat", (None, "eats", "ate", "eaten", "eating")),
        ("stop", ("stops", "stops", "stopped", "stopped", "stopping")),
        ("child", ("children", None, None, None, None)),
        ("information", (None,) * 5),
        ("happy", (None,) * 5),
        ("colour", ("colours", "colours", "coloured", "coloured", "colouring")),
        ("zorb", ("zorbs", "zorbs", "zorbed", "zorbed", "zorbing")),
        ("zib", ("zibs", "zibs", "zibbed", "zibbed", "zibbing")),
        ("zorby", ("zorbies", "zorbies", "zorbied", "zorbied", "zorbying")),
        ("zobe", ("zobes", "zobes", "zobed", "zobed", "zobing")),
    ],
)
def test_inflect_returns_every_form(word, expected):
    forms = tuple(inflect(word, form) for form in ("plural", "s", "past", "done", "ing"))
    assert forms == expected


@pytest.mark.parametrize(
    ("word", "form", "expected"),
    [
        ("person", "plural", "people"),
        ("sheep", "plural", "sheep"),
        ("knife", "plural", "knives"),
        ("pan", "plural", "pans"),
        ("wake", "done", "woken"),
        ("rice", "plural", None),
        ("water", "plural", None),
        ("T-shirt", "plural", "T-shirts"),
        ("bus stop", "plural", "bus stops"),
        ("wake up", "past", "woke up"),
        ("travel", "past", "traveled"),
    ],
)
def test_inflect_handles_irregular_words_and_phrases(word, form, expected):
    assert inflect(word, form) == expected


def test_inflect_rejects_an_unknown_form():
    with pytest.raises(WordListError, match="plural"):
        inflect("cat", "future")


@pytest.mark.parametrize(
    ("word", "forms"),
    [
        ("Pizzas", "pizza pizzas"),
        ("wove", "weave weaves wove woven weaving weaved"),
        ("harbour", "harbor harbors harbored harboring harbour harbours harboured harbouring"),
        ("zorb's", "zorb zorbs"),
        ("zorbly", "zorbly"),
        ("childs", "childs"),
        ("pizza-zorbed", "pizza pizzas zorbed"),
        ("안녕", "안녕"),
    ],
)
def test_forms_of(word, forms):
    assert forms_of(word) == set(forms.split())


@pytest.mark.parametrize("word", ["", " ", "two words", "cat,dog", "42", "?!"])
def test_forms_of_rejects_anything_but_one_word(word):
    with pytest.raises(WordListError, match="not one word"):
        forms_of(word)
