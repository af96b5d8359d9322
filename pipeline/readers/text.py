"""Streams plain text as chunks, lines and passages."""

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from pipeline.readers import records
from pipeline.readers.markup import remove_ansi_escapes

PASSAGE_CHARS = 2000
_MIN_PASSAGE_CHARS = 200  # an earlier split would separate a heading from its text
_CHUNK_CHARS = 1 << 20
# In order of preference: a blank line, a sentence end at a line end, any sentence end, a line end, a space.
_BOUNDARIES = (r"\n[ \t]*\n", r"[.?!。？！][\"'”’)]? *\n", r"(?:[.?!] |[。？！])", r"\n", r"\s")
_BOUNDARY_PATTERNS = [re.compile(f"(?s).*{boundary}") for boundary in _BOUNDARIES]
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


def iter_chunks(file: TextIO) -> Iterator[str]:
    """The text of `file` in chunks, without terminal escapes."""
    while chunk := file.read(_CHUNK_CHARS):
        yield remove_ansi_escapes(chunk + file.readline(_CHUNK_CHARS))


def iter_lines(file: TextIO) -> Iterator[str]:
    """The lines of `file` with their line ends and without terminal escapes, each within the record size limit."""
    lines = iter(lambda: file.readline(records.MAX_RECORD_CHARS + 1), "")
    for line_number, line in enumerate(lines, 1):
        records.check_record_size(len(line), f"line {line_number}")
        yield remove_ansi_escapes(line)


def split_passages(chunks: Iterable[str]) -> Iterator[str]:
    """Passages of at most `PASSAGE_CHARS`. Only the line breaks at a split are removed."""
    for segment in _iter_segments(chunks):
        if content := segment.rstrip():
            trailing_spaces = segment[len(content) :].partition("\n")[0]
            yield _LEADING_BLANK_LINES.sub("", content + trailing_spaces)


def _iter_segments(chunks: Iterable[str]) -> Iterator[str]:
    buffer = ""
    for chunk in chunks:
        buffer += chunk
        start = 0
        while len(buffer) - start > PASSAGE_CHARS:
            end = _find_boundary(buffer, start + _MIN_PASSAGE_CHARS, start + PASSAGE_CHARS)
            yield buffer[start:end]
            start = end
        buffer = buffer[start:]
    yield buffer


def _find_boundary(text: str, start: int, end: int) -> int:
    matches = (pattern.match(text, start, end) for pattern in _BOUNDARY_PATTERNS)
    return next((match.end() for match in matches if match), end)
