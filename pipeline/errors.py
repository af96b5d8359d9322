"""Expected errors, which commands print without a traceback."""

import errno
import re
from collections.abc import Iterable

from model.atomic_io import DISK_FULL_ERRNOS

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class PipelineError(Exception):
    """An error whose message, in one or two lines, names the cause and the remedy."""


def escape_control_characters(text: str) -> str:
    """`text` with control characters as escape sequences such as `\\x1b`, so that it is safe to print."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def validate_choice(parameter: str, value: object, choices: Iterable[str]) -> None:
    valid_values = list(choices)
    if value not in valid_values:
        raise PipelineError(f"{parameter} must be one of {', '.join(valid_values)}, got {value!r}.")


def format_error(error: Exception) -> str:
    """The message for an expected error. An operating system error gets its file name and a hint."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    message = escape_control_characters(message)
    if error.errno in (*DISK_FULL_ERRNOS, errno.EIO):
        return f"{message} Check the free space on that disk, and run the command again."
    return f"{message} Check the path and its permissions." if error.filename else message
