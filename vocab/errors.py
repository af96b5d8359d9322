"""Expected failures of word lists and of the shared file readers."""

from pathlib import Path


class WordListError(Exception):
    """An expected failure. The message names the cause and the remedy in one or two lines."""


class UnreadableError(Exception):
    """The content of a file cannot be parsed. `location` is empty, or a position such as "line 3"."""

    def __init__(self, message: str, location: str = "") -> None:
        super().__init__(message)
        self.location = location

    def format_message(self, path: Path) -> str:
        """The message, prefixed with `path` and the location."""
        return f"{path}, {self.location}: {self}" if self.location else f"{path}: {self}"
