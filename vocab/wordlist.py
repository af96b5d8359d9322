"""`WordList`, its out-of-vocabulary (OOV) check, and the bundled list."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from types import MappingProxyType

from vocab.errors import WordListError
from vocab.inflection import get_headword_entries
from vocab.normalization import APOSTROPHES
from vocab.resources import read_data_lines, read_data_words
from vocab.tokenization import CONTRACTIONS, MAX_CACHED_CHUNK_CHARS, split_chunks, tokenize_chunk

_MAX_CACHED_CHUNKS = 200_000


class WordList:
    """Headwords with their forms, and closed lists of proper names. Immutable."""

    def __init__(
        self,
        headwords: Mapping[str, tuple[str, ...]],
        names: Iterable[str] = (),
        countries: Iterable[str] = (),
        languages: Iterable[str] = (),
        other_names: Iterable[str] = (),
    ) -> None:
        self.headwords: Mapping[str, tuple[str, ...]] = MappingProxyType(dict(sorted(headwords.items())))
        self.names = tuple(names)
        self.countries = tuple(countries)
        self.languages = tuple(languages)
        self.other_names = tuple(other_names)  # pets, nationalities and regions: accepted, but fill no slot
        proper_names = " ".join(self.names + self.countries + self.languages + self.other_names).lower().split()
        self.forms: frozenset[str] = CONTRACTIONS.union(proper_names, *headwords.values())
        self._accepted_chunks: set[str] = set()

    def rejected(self, text: str) -> list[str]:
        """The out-of-vocabulary words of `text`, in order, with repeats, in lower case."""
        accepted_chunks = self._accepted_chunks
        if accepted_chunks.issuperset(text.split()):
            return []
        oov_words: list[str] = []
        for chunk in split_chunks(text):
            if chunk in accepted_chunks:
                continue
            if chunk_oov_words := [word for word in tokenize_chunk(chunk) if word not in self.forms]:
                oov_words += chunk_oov_words
            elif len(accepted_chunks) < _MAX_CACHED_CHUNKS and _is_cacheable(chunk):
                accepted_chunks.add(chunk)
        return oov_words

    def with_words(self, words: Iterable[str]) -> WordList:
        """This list and the given words, each with its forms."""
        headwords = dict(self.headwords)
        for word in words:
            for lemma, forms in get_headword_entries(word).items():
                headwords[lemma] = tuple(dict.fromkeys(headwords.get(lemma, ()) + forms))
        return self.with_headwords(headwords)

    def with_headwords(self, headwords: Mapping[str, tuple[str, ...]]) -> WordList:
        """A copy with `headwords` replaced and the same proper names."""
        return WordList(headwords, self.names, self.countries, self.languages, self.other_names)

    def dumps(self) -> str:
        """The list as JSON. Equal lists give equal text."""
        proper_names = {key: getattr(self, key) for key in ("names", "countries", "languages", "other_names")}
        return json.dumps({"headwords": dict(self.headwords), **proper_names}, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str) -> WordList:
        try:
            fields = json.loads(text)
            headwords = {word: tuple(forms) for word, forms in fields.pop("headwords").items()}
            return cls(headwords, **fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise WordListError(f"The saved word list is damaged: {error}") from error


def _is_cacheable(chunk: str) -> bool:
    return len(chunk) <= MAX_CACHED_CHUNK_CHARS and _is_context_independent(chunk)


def _is_context_independent(chunk: str) -> bool:
    """Whether `chunk` tokenizes the same next to any other chunk, unlike the parts of `I ' m` or `do n't`."""
    first = chunk.removeprefix("n")[:1]
    return first not in APOSTROPHES and chunk[-1] not in APOSTROPHES


@cache
def bundled() -> WordList:
    """The 5,000 headwords that come with the package."""
    rows = [tuple(line.split()) for line in read_data_lines("headwords.txt")]
    return WordList(
        {forms[0]: forms for forms in rows},
        names=read_data_words("names.txt"),
        countries=read_data_lines("countries.txt"),
        languages=read_data_words("languages.txt"),
        other_names=read_data_words("other_names.txt"),
    )
