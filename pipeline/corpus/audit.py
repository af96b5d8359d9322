"""`audit-vocab`: the out-of-vocabulary (OOV) words, and how many dialogues approving each would recover."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from pipeline.errors import PipelineError
from pipeline.readers import Skipped, read_file
from pipeline.readers.text import iter_lines
from pipeline.store import splits, vocabulary
from pipeline.store.connection import open_read_only
from pipeline.store.rows import BlockingWords
from pipeline.workspace import Workspace
from vocab import WordList, WordListError, forms_of, words
from vocab.errors import UnreadableError
from vocab.readers.text_files import NOT_UTF8_MESSAGE, open_text

MAX_EXAMPLE_CHARS = 160

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rejected:
    """An OOV word. The field names are keys of `--json`."""

    word: str
    count: int
    example: str
    recovers: int | None = None  # the increase in accepted dialogues if only this word is approved


@dataclass(frozen=True)
class FileAudit:
    rejected: list[Rejected]
    words: int
    coverage: float  # the fraction of `words` that is in the word list


def audit_vocab(workspace: Workspace, top: int | None = None) -> list[Rejected]:
    """The OOV words of the rejected and repaired texts of `workspace`, the most frequent first."""
    with open_read_only(workspace) as db:
        oov_counts = vocabulary.count_oov_words(db, top)
        index = _BlockedDialogueIndex(vocabulary.get_blocking_words(db))
    return [
        Rejected(word, count, _format_example(word, line), index.count_recoverable(word))
        for word, count, line in oov_counts
    ]


def audit_file(workspace: Workspace, path: Path | str, top: int | None = None) -> FileAudit:
    """The words of `path` that are not in the word list, read as `import` reads it, or else as plain text."""
    wordlist = splits.wordlist(workspace)
    try:
        return _audit_lines(_iter_record_lines(Path(path)), wordlist, top)
    except PipelineError as import_error:
        try:
            with open_text(Path(path)) as file:
                audit = _audit_lines(_iter_text_lines(file), wordlist, top)
        except UnreadableError:
            raise import_error from None
        _logger.warning("Audited as plain text, since `import` cannot read it: %s", import_error)
        return audit


def _iter_record_lines(path: Path) -> Iterator[str]:
    for record in read_file(path):
        if not isinstance(record, Skipped):
            yield from record.splitlines() if isinstance(record, str) else record


def _iter_text_lines(file: TextIO) -> Iterator[str]:
    for line in iter_lines(file):
        if "\0" in line:
            raise UnreadableError(NOT_UTF8_MESSAGE)
        yield line


def _audit_lines(lines: Iterable[str], wordlist: WordList, top: int | None) -> FileAudit:
    oov_counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    word_count = 0
    for line in lines:
        word_count += len(words(line))
        for word in wordlist.rejected(line):
            oov_counts[word] += 1
            if word not in examples:
                examples[word] = _format_example(word, line)
    rejected = [Rejected(word, count, examples[word]) for word, count in oov_counts.most_common(top)]
    coverage = 1 - oov_counts.total() / word_count if word_count else 1.0
    return FileAudit(rejected, word_count, coverage)


class _BlockedDialogueIndex:
    """A rejected dialogue is recovered when every blocking turn has a version whose OOV words are all approved."""

    def __init__(self, dialogues: Sequence[BlockingWords]) -> None:
        self._dialogues = dialogues
        self._indices_by_word: defaultdict[str, set[int]] = defaultdict(set)
        for index, turns in enumerate(dialogues):
            for oov_words in turns[0]:
                self._indices_by_word[oov_words[0]].add(index)

    def count_recoverable(self, word: str) -> int:
        if not self._dialogues:
            return 0
        try:
            forms = forms_of(word)
        except WordListError:
            return 0
        candidates = {index for form in forms for index in self._indices_by_word.get(form, ())}
        return sum(all(any(map(forms.issuperset, turn)) for turn in self._dialogues[index]) for index in candidates)


def _format_example(word: str, line: str) -> str:
    """The part of `line` around `word`, as one printable line."""
    start = 0
    if len(line) > MAX_EXAMPLE_CHARS:
        start = max(0, line.lower().find(word) - MAX_EXAMPLE_CHARS // 2)
    excerpt = " ".join(line[start : start + MAX_EXAMPLE_CHARS].split())
    return "".join(filter(str.isprintable, excerpt))
