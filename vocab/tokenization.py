"""Splits text into words, independently of the word list, so approving one word never affects another."""

import re
from functools import lru_cache

from vocab.normalization import join_split_words, normalize_characters
from vocab.resources import read_data_words

CONTRACTIONS = frozenset(read_data_words("contractions.txt"))
_NON_POSSESSIVE_STEMS = frozenset(["a", "am", "an", "are", "i", "is", "the", "they", "was", "we", "were", "you"])

_SYMBOLS = "\u2190-\u2bff\U0001f000-\U0001faff"  # arrows, shapes and emoji: each is a word of its own
_PUNCTUATION = "\x00-\x60\x7b-\xbf×÷\u2000-\u206f\u20a0-\u20cf\u3000-\u3003\u3008-\u301f\u30fb\ufe0f"
_LETTER = f"[^{_PUNCTUATION}{_SYMBOLS}]"
_BOUND_PREFIX = "(?:[b-hj-z]|anti|co|ex|mid|multi|non|pre|re|sci|semi|wi)-"  # t-shirt and co-worker stay whole
_NUMBER = r"[0-9]*(?:1[0-9]th|(?<!1)(?:1st|2nd|3rd)|[04-9]th|0'?s)(?![a-z])|[0-9]+|[ap]\.m(?![a-z])"
_TOKEN = re.compile(f"{_NUMBER}|((?:{_BOUND_PREFIX})?{_LETTER}(?:'?{_LETTER})*|[{_SYMBOLS}])")
MAX_CACHED_CHUNK_CHARS = 40


def words(text: str) -> list[str]:
    """The words as the checker sees them: lower case, without numbers, compounds in parts, `Tom's` as `tom`."""
    return [word for chunk in split_chunks(text) for word in tokenize_chunk(chunk)]


def split_chunks(text: str) -> list[str]:
    """The whitespace-separated substrings of `text`, with split contractions joined."""
    return join_split_words(text).split()


def tokenize_chunk(chunk: str) -> tuple[str, ...]:
    return _tokenize_cached(chunk) if len(chunk) <= MAX_CACHED_CHUNK_CHARS else _tokenize(chunk)


def _tokenize(chunk: str) -> tuple[str, ...]:
    tokens = _TOKEN.findall(normalize_characters(chunk).lower())  # a number gives an empty token
    return tuple(_strip_possessive(token) for token in tokens if token)


_tokenize_cached = lru_cache(maxsize=1 << 16)(_tokenize)


def _strip_possessive(word: str) -> str:
    if not word.endswith("'s") or word in CONTRACTIONS:
        return word
    stem = word[:-2]
    return word if stem in _NON_POSSESSIVE_STEMS or stem in CONTRACTIONS or stem.endswith("'s") else stem
