"""The records that readers yield, their size limits, and role alternation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from vocab.errors import UnreadableError

MAX_RECORD_CHARS = 64_000_000  # a JSON wrapper around a whole data set is one record
MAX_DIALOGUE_CHARS = 100_000
EXCERPT_CHARS = 200

USER_ROLES = frozenset({"user", "human", "prompter", "customer"})
BOT_ROLES = frozenset({"assistant", "bot", "chatbot", "gpt", "chatgpt", "model", "ai", "agent"})
NON_SPEECH_ROLES = frozenset(
    {"system", "developer", "reasoning", "thinking", "analysis", "observation", "ipython", "environment"}
    | {name + suffix for name in ("tool", "function") for suffix in ("", "s", "_call", "_response", "_result")}
)

Kind = Literal["dialogues", "text"]


@dataclass(frozen=True)
class Skipped:
    """A record that was parsed but is unusable. `reason` is a fixed string, so that drops can be counted by it."""

    reason: str
    excerpt: str = field(default="", compare=False)


# A dialogue (alternating turns, the user's first and the bot's last), a passage of text, or a drop.
Record = tuple[str, ...] | str | Skipped


class IdentifiedDialogue(tuple[str, ...]):
    """The turns of a row that has an `id` field, as exported rows do."""

    id: str


type Message = tuple[str, str]  # speaker, text


class Row(NamedTuple):
    """A JSON value or table row, with its location in the file, such as "line 3"."""

    location: str
    value: Any


def check_record_size(char_count: int, location: str) -> None:
    """Raise `UnreadableError` for a line, JSON value or dialogue of more than `MAX_RECORD_CHARS`."""
    if char_count > MAX_RECORD_CHARS:
        message = f"one record is longer than {MAX_RECORD_CHARS:,} characters. Split it into smaller ones."
        raise UnreadableError(message, location)


def build_dialogue(turns: Sequence[str]) -> Record:
    """Alternating `turns` as a dialogue that ends with the bot's turn, or the reason why they form none."""
    answered_turns = drop_unanswered_turn(turns)
    if answered_turns and all(answered_turns):
        return answered_turns
    if not any(turns):
        return Skipped("empty record")
    if not answered_turns:
        return build_skipped("single turn", turns)
    return build_skipped("empty question" if all(answered_turns[1::2]) else "empty answer", turns)


def build_skipped(reason: str, lines: Iterable[str]) -> Skipped:
    return Skipped(reason, "\n".join(lines)[:EXCERPT_CHARS])


def get_role(speaker: str) -> str:
    """The role "user" or "bot" if `speaker` is a name for one, else `speaker` in lower case."""
    speaker = speaker.casefold()
    if speaker in USER_ROLES:
        return "user"
    return "bot" if speaker in BOT_ROLES else speaker


def alternate_turns(messages: Iterable[Message]) -> tuple[str, ...]:
    """The turns of `messages`: one speaker's consecutive messages joined, without system, tool or opening bot turns."""
    messages = [(get_role(speaker), text.strip()) for speaker, text in messages]
    roles = [role for role, _ in messages]
    if set(roles) == {"user", "system"}:  # task-oriented corpora call the bot "system"
        messages = [("bot" if role == "system" else role, text) for role, text in messages[roles.index("user") :]]
    spoken_messages = (message for message in messages if message[0] not in NON_SPEECH_ROLES)
    runs = groupby(spoken_messages, key=itemgetter(0))
    turns = [(role, " ".join(text for _, text in run if text)) for role, run in runs]
    if len(turns) > 1 and turns[0][0] == "bot":
        del turns[0]
    return tuple(text for _, text in turns)


def drop_unanswered_turn(turns: Sequence[str]) -> tuple[str, ...]:
    """`turns` without a final user turn that has no reply."""
    return tuple(turns[: len(turns) // 2 * 2])


def format_names(names: Iterable[object]) -> str:
    """The first few field names, quoted and truncated, for an error message."""
    return ", ".join(repr(str(name)[:30]) for name in list(names)[:8])
