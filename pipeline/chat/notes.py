"""The notes that the user asks the bot to keep: one a line, in a file or in memory."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path

from model.atomic_io import write_atomically
from pipeline.chat.bot import strip_surrogates
from pipeline.chat.features import split_sentences
from pipeline.chat.retrieval import MAX_STATEMENT_CHARS
from pipeline.errors import PipelineError
from vocab import normalize

NOTES_FILE = "memory.txt"  # in the workspace, for `pipeline chat`


class NoteStore:
    """The file is read on every use, so that two chats on one workspace keep each other's notes."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lines: list[bytes] = []  # used when path is None

    def list_notes(self) -> list[str]:
        return [note for note in map(_decode_note, self._read_lines()) if note]

    def add_note(self, text: str) -> str:
        """Save `text` as a sentence, and return that sentence."""
        note = re.sub(r"(?i)^that (?=(?:i|my|we|our)\b)", "", normalize(strip_surrogates(text)))
        if not note:
            raise PipelineError("Note not saved: it is empty.")
        if (length := max(map(len, split_sentences(note)))) >= MAX_STATEMENT_CHARS:
            raise PipelineError(
                f"Note not saved: a sentence has {length} characters (maximum {MAX_STATEMENT_CHARS - 1})."
            )
        note = _format_note(note)
        new_line = f"{note}\n".encode()
        self._update_lines(lambda lines: [*(line for line in lines if _decode_note(line) != note), new_line])
        return note

    def delete_notes(self, pattern: re.Pattern[str]) -> int:
        """Delete the matching lines that are in the form that `add_note` writes, and return their number."""

        def is_deleted(line: bytes) -> bool:
            return _is_saved_note(line) and bool(pattern.search(_decode_note(line)))

        deleted_count = sum(map(is_deleted, self._read_lines()))
        if deleted_count:
            self._update_lines(lambda lines: [line for line in lines if not is_deleted(line)])
        return deleted_count

    def _read_lines(self) -> list[bytes]:
        if self.path is None or not self.path.exists():
            return self._lines
        lines = self.path.read_bytes().splitlines(keepends=True)
        return [line if line.endswith((b"\n", b"\r")) else line + b"\n" for line in lines]

    def _update_lines(self, update: Callable[[list[bytes]], list[bytes]]) -> None:
        """Read and write under one lock, so that concurrent chats lose no note. Other lines keep their bytes."""
        if self.path is None:
            self._lines = update(self._lines)
            return
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(b"".join(update(self._read_lines())))


def _decode_line(line: bytes) -> str:
    return line.removeprefix(codecs.BOM_UTF8).decode("utf-8", errors="replace").rstrip("\r\n")


def _decode_note(line: bytes) -> str:
    return normalize(_decode_line(line))


def _format_note(text: str) -> str:
    return text[0].upper() + text[1:] + "." * text[-1].isalnum()


def _is_saved_note(line: bytes) -> bool:
    """Whether `line` is in the form that `Chat.remember` writes."""
    note = _decode_note(line)
    return bool(note) and _decode_line(line) == _format_note(note)
