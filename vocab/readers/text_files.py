"""Opens UTF-8 text files, with one handler for decoding errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from vocab.errors import UnreadableError

NOT_UTF8_MESSAGE = (
    "the text is not UTF-8. It may be binary data, a legacy encoding or UTF-16. "
    'Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
)
_BLOCK_BYTES = 1 << 20


@contextmanager
def open_text(path: Path, opener: Callable[..., Any] = open) -> Iterator[TextIO]:
    """Open `path` as UTF-8, with or without a byte order mark. `opener` is `open`, `gzip.open` or the like."""
    with opener(path, "rt", encoding="utf-8-sig") as file:
        try:
            yield file
        except UnicodeDecodeError as error:
            offset = file.buffer.tell() - len(error.object) + error.start
            raise UnreadableError(NOT_UTF8_MESSAGE, f"line {_get_line_number(file.buffer, offset)}") from error


def _get_line_number(file: BinaryIO, offset: int) -> int:
    file.seek(0)
    blocks = (file.read(min(_BLOCK_BYTES, offset - start)) for start in range(0, offset, _BLOCK_BYTES))
    return 1 + sum(block.count(b"\n") for block in blocks)
