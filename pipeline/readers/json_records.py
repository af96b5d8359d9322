"""Rows of JSON Lines files and JSON documents."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, TextIO

lazy import ijson  # type: ignore[import-untyped]

from pipeline.readers import records
from pipeline.readers.records import Row, check_record_size
from pipeline.readers.text import iter_lines
from vocab.errors import UnreadableError

_SEPARATOR = re.compile(r"[\s,\ufeff]*")  # between values; concatenated files have a byte order mark each
_DECODER = json.JSONDecoder()


def iter_json_rows(file: TextIO) -> Iterator[Row]:
    """The items of a top-level array, or else every value of the file."""
    is_json_lines = _is_json_lines(file)
    file.seek(0)
    if is_json_lines:
        for line_number, line in enumerate(iter_lines(file), 1):
            yield from _decode_values(line.rstrip(), line_number)
        return
    text = file.read(records.MAX_RECORD_CHARS + 1)
    if len(text) > records.MAX_RECORD_CHARS and text.lstrip().startswith("["):
        del text
        yield from _stream_array(file.buffer)
        return
    check_record_size(len(text), "line 1")
    rows = list(_decode_values(text, 1))
    if len(rows) == 1 and isinstance(rows[0].value, list):
        rows = [Row(f"record {number}", item) for number, item in enumerate(rows[0].value, 1)]
    yield from rows


def _is_json_lines(file: TextIO) -> bool:
    """Whether the first line is a complete value, and another line follows."""
    lines = iter(lambda: file.readline(records.MAX_RECORD_CHARS + 1), "")
    first_lines = list(islice(filter(str.strip, lines), 2))
    if len(first_lines) < 2:
        return False
    try:
        _DECODER.raw_decode(first_lines[0].lstrip())
    except ValueError:
        return False
    return True


def _decode_values(text: str, line_number: int) -> Iterator[Row]:
    """The consecutive JSON values of `text`, which starts at `line_number`."""
    start = 0
    end = 0
    while (separator := _SEPARATOR.match(text, end)) and separator.end() < len(text):
        line_number += text.count("\n", start, separator.end())
        start = separator.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            location = f"line {line_number + text.count('\n', start, error.pos)}"
            if text[start] == "[" and error.pos == len(text):
                raise UnreadableError("the array is never closed. Export the file again.", location) from error
            cause = error.msg.removesuffix(" at")
            raise UnreadableError(f"not valid JSON ({cause}). Correct or remove that record.", location) from error
        except ValueError as error:
            raise UnreadableError("a number has too many digits. Put it in quotes.", f"line {line_number}") from error
        yield Row(f"line {line_number}", value)


def _stream_array(file: BinaryIO) -> Iterator[Row]:
    """The items of an array that is too large to load."""
    file.seek(0)
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    number = 0
    try:
        for number, item in enumerate(ijson.items(file, "item"), 1):
            yield Row(f"record {number}", item)
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0]
        message = f"not valid JSON ({cause}). Correct that record, or export the data as JSON Lines."
        raise UnreadableError(message, f"record {number + 1} or later") from error
