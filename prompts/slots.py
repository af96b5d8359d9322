"""Slot classes: the groups of words that fill a template's slots."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class SlotClass:
    kind: str
    words: tuple[str, ...]


@cache
def load_slot_classes() -> dict[str, SlotClass]:
    """The classes of `slots.toml`, by name."""
    tables = tomllib.loads(Path(__file__).with_name("slots.toml").read_text(encoding="utf-8"))
    return {name: SlotClass(table["kind"], _split_words(table["words"])) for name, table in tables.items()}


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",") if word.strip())
