"""A conversation with a model."""

import logging
import os
import re
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from model.inference.sampling import Sampling
from pipeline.chat.bot import MAX_REPLY_TOKENS, REPLY_SAMPLING, Bot, ModelSource
from pipeline.chat.notes import NoteStore
from pipeline.chat.roles import DEFAULT_ROLE, validate_role
from vocab import normalize

log = logging.getLogger(__name__)


class Chat:
    """`Chat.load().say("Hello!")`. Notes are saved in `notes_file` if there is one; nothing else is ever saved."""

    def __init__(
        self,
        bot: Bot,
        sampling: Sampling = REPLY_SAMPLING,
        max_tokens: int = MAX_REPLY_TOKENS,
        notes_file: str | os.PathLike[str] | None = None,
        role: str = DEFAULT_ROLE,
    ) -> None:
        bot.require_chat()
        self.bot = bot
        self.sampling = sampling
        self.max_tokens = max_tokens
        self.role = validate_role(role, bot.roles)
        self.turns: list[str] = []
        self._note_store = NoteStore(None if notes_file is None else Path(notes_file))

    @classmethod
    def load(
        cls,
        source: ModelSource = None,
        run: str | None = None,
        sampling: Sampling = REPLY_SAMPLING,
        role: str = DEFAULT_ROLE,
    ) -> Chat:
        """A new chat with the model that `Bot.load` finds."""
        return cls(Bot.load(source, run), sampling, role=role)

    def say(self, text: str) -> str:
        """The model's reply to `text`."""
        return "".join(self.stream(text))

    def stream(self, text: str) -> Iterator[str]:
        """The reply in chunks. The exchange is appended to `turns` once the reply is complete."""
        if not normalize(text):
            return
        reply = self.bot.reply([*self.turns, text], self.sampling, self.max_tokens, notes=self.notes, role=self.role)
        yield from filter(None, reply)
        self.turns += [text, reply.text]

    def reset(self) -> None:
        """Start a new conversation. The notes stay."""
        self.turns = []

    @property
    def notes(self) -> list[str]:
        return self._note_store.list_notes()

    def remember(self, text: str) -> str:
        """Save a note, and return it as saved: written as a sentence."""
        return self._note_store.add_note(text)

    def forget(self, about: str = "") -> int:
        """Delete the notes and exchanges that contain the words `about`, or else all. Returns the number of notes."""
        phrase = re.escape(normalize(about).rstrip(".!?") or about.strip())
        pattern = re.compile(rf"(?<![a-z]){phrase}(?![a-z])" if phrase else "", re.IGNORECASE)
        exchanges = batched(self.turns, 2, strict=True)
        self.turns = [turn for pair in exchanges if not pattern.search(normalize(" ".join(pair))) for turn in pair]
        deleted_count = self._note_store.delete_notes(pattern)
        if any(map(pattern.search, self.notes)):
            log.warning(f"{self._note_store.path} has lines that /remember did not write. Edit the file itself.")
        return deleted_count
