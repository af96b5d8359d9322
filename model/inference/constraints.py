"""Vocabulary-constrained decoding.

A token is accepted only if some completion of the text passes the word check. So a valid next token always exists,
and it can stop only between words.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from copy import copy

LOOKBACK_CHUNK_COUNT = 2  # a checker may join space-separated chunks, as in "I ' m"
MAX_WORD_BYTES = 64

_OTHER_WHITESPACE = re.compile(rb"[^\S \n]")  # white space other than a space or a line break


class VocabularyConstraint:
    """`words` are lower case. `split_words` returns the lower-case words of a text, and so defines a word.

    Texts are UTF-8 bytes, because a token can end inside a character.
    """

    def __init__(self, words: Iterable[str], split_words: Callable[[str], Iterable[str]]) -> None:
        self._split_words = split_words
        self._allowed_words = frozenset(words)
        self._extra_words: frozenset[str] = frozenset()
        self._sorted_word_tables = [_build_word_table(self._allowed_words)]

    def with_words(self, words: Iterable[str]) -> VocabularyConstraint:
        """A constraint that allows `words` as well. It shares this one's tables, so it is cheap to create."""
        constraint = copy(self)
        new_words = frozenset(words) - self._allowed_words
        constraint._extra_words = self._extra_words | new_words
        constraint._sorted_word_tables = [*self._sorted_word_tables, _build_word_table(new_words)]
        return constraint

    def accepts(self, text: bytes, token: bytes) -> bool:
        """Whether `token` may follow `text`, which was itself accepted."""
        if _OTHER_WHITESPACE.search(token):
            return False
        *finished_chunks, open_chunk = token.replace(b"\n", b" ").split(b" ")
        for chunk in finished_chunks:
            if not self.is_complete(text + chunk):
                return False
            text += chunk + b" "
        text += open_chunk
        return self.is_complete(text) or any(self.is_complete(text + suffix) for suffix in self._iter_completions(text))

    def is_complete(self, text: bytes) -> bool:
        """Whether an accepted text may end here."""
        if not text or text[-1] in b" \n":
            return True
        try:
            last_chunks = [
                chunk.decode("utf-8")
                for chunk in text.rsplit(maxsplit=LOOKBACK_CHUNK_COUNT + 1)[-LOOKBACK_CHUNK_COUNT - 1 :]
            ]
        except UnicodeDecodeError:
            return False
        return (
            last_chunks[-1].isprintable()
            and self._allows_words(last_chunks[-1])
            and self._allows_words(" ".join(last_chunks))
        )

    def _allows_words(self, text: str) -> bool:
        return all(word in self._allowed_words or word in self._extra_words for word in self._split_words(text))

    def _iter_completions(self, text: bytes) -> Iterator[bytes]:
        """For each offset at which the last word may start, the suffix that completes it to an allowed word."""
        last_word = text[find_last_word_start(text) :][-MAX_WORD_BYTES:].lower()
        for start in range(len(last_word)):
            if start == 0 or not last_word[start - 1 : start].isalpha():
                for word_table in self._sorted_word_tables:
                    index = bisect_left(word_table, last_word[start:])
                    if index < len(word_table) and word_table[index].startswith(last_word[start:]):
                        yield word_table[index][len(last_word) - start :]


def find_last_word_start(text: bytes) -> int:
    """The offset after the last space or line break."""
    return max(text.rfind(b" "), text.rfind(b"\n")) + 1


def _build_word_table(words: Iterable[str]) -> list[bytes]:
    """The words as sorted UTF-8. `bytes.lower` changes only ASCII, so capitalized forms are listed too."""
    return sorted({form.encode("utf-8", "ignore").lower() for word in words for form in (word, word.capitalize())})
