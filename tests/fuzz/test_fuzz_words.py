"""Word lists and the checker."""

import json
from contextlib import suppress

from vocab import WordListError, bundled, forms_of, normalize, words
from vocab.readers.entries import LEVELS, Entry
from vocab.readers.loader import _read_entries

HEADER_LIKE_WORDS = [
    "number",
    "noun",
    "word",
    "level",
    "term",
    "type",
    "entry",
    "english",
    "meaning",
    "a",
    "article",
    "verb",
]


def test_word_lists(fuzz, tmp_path):
    headwords = [word for word in bundled().headwords if word.isalpha()]

    def read(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return [entry for entry in _read_entries(tmp_path / name) if entry.text]

    def check(rng):
        listed_words = rng.sample(headwords, 12) + rng.sample(HEADER_LIKE_WORDS, 2)
        listed_words[1:] = rng.sample(listed_words[1:], 13)
        levels = {word: rng.choice(LEVELS) for word in listed_words if listed_words[0] not in HEADER_LIKE_WORDS}
        if not levels:  # a first word such as `word` is a header
            return
        delimiter = rng.choice(",;\t")

        def format_lines(form, header=""):
            rows = (form.format(word=word, level=level, n=n) for n, (word, level) in enumerate(levels.items(), 1))
            return (header + "\n".join(rows)).replace("\n", rng.choice(["\n", "\r\n", "\n\n"]))

        name, has_levels, text = rng.choice(
            [
                (
                    "a.txt",
                    False,
                    format_lines(rng.choice(["{word}", "{n}. {word}", "- {word}", "{word} - what it means"])),
                ),
                (
                    "a.txt",
                    True,
                    format_lines(rng.choice(["{word} {level}", "{word} ({level})", "{word} n., v. {level}"])),
                ),
                ("a.csv", False, format_lines("{word}", rng.choice(["", "Word\n"]))),
                (
                    "a.csv",
                    True,
                    format_lines(delimiter.join(["{n}", "{word}", "{level}"]), rng.choice(["", "My list\n"])),
                ),
                (
                    "a.csv",
                    True,
                    format_lines(
                        f"{{level}}{delimiter}{{word}}{delimiter}a thing",
                        f"CEFR{delimiter}Headword{delimiter}Meaning\n",
                    ),
                ),
                ("a.json", False, json.dumps(list(levels))),
                ("a.json", True, json.dumps(levels)),
                ("a.json", True, json.dumps({"words": [{"word": w, "cefr": level} for w, level in levels.items()]})),
            ]
        )
        assert read(name, text) == [Entry(word, level if has_levels else None) for word, level in levels.items()], text
        with suppress(WordListError):
            for entry in read(name, text := rng.mutate_text(text)):
                assert entry.level in (None, *LEVELS), text
                assert all(word in forms_of(word) for word in words(entry.text)), text

    fuzz(check)


def test_the_checker(fuzz):
    wordlist = bundled()

    def check(rng):
        first, second = (rng.mutate_text(rng.generate_sentence()) for _ in range(2))
        assert wordlist.rejected(first) == [word for word in words(first) if word not in wordlist.forms], first
        assert wordlist.rejected(f"{first}\n{second}") == wordlist.rejected(first) + wordlist.rejected(second)
        assert normalize(normalized := normalize(first)) == normalized, first
        assert len(normalized.splitlines()) <= 1, first
        assert all(word in forms_of(word) for word in wordlist.rejected(first)), first

    fuzz(check)
