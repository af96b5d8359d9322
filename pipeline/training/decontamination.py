"""Finds training dialogues that nearly match an SSA evaluation chat, so that none is trained on."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

CASES_DIRECTORY = Path(__file__).parents[1] / "evaluation" / "cases"
JACCARD_THRESHOLD = 0.7
MIN_WORD_COUNT = 5  # a shorter text, such as "How are you?", is too common to hold out

_WORD = re.compile(r"[\w']+")


class ChatIndex:
    """Matches the user's side of each chat, and its first turn alone, against runs of consecutive user turns."""

    def __init__(self, chats: Iterable[Sequence[str]]) -> None:
        user_sides = {tuple(side) for turns in chats for side in (turns[::2], turns[:1])}
        entries = [(len(side), frozenset(_split_words(" ".join(side)))) for side in user_sides]
        entries = [(turn_count, words) for turn_count, words in entries if len(words) >= MIN_WORD_COUNT]
        frequencies = Counter(word for _, words in entries for word in words)
        # Prefix filtering: a match has at least one of an entry's rarest words.
        self._entries: defaultdict[int, defaultdict[str, list[frozenset[str]]]] = defaultdict(lambda: defaultdict(list))
        for turn_count, words in entries:
            prefix_length = len(words) - math.ceil(JACCARD_THRESHOLD * len(words) - 1e-9) + 1
            for word in sorted(words, key=lambda word: (frequencies[word], -len(word), word))[:prefix_length]:
                self._entries[turn_count][word].append(words)

    def has_near_match(self, turns: Sequence[str]) -> bool:
        turn_words = [_split_words(turn) for turn in turns[::2]]
        for turn_count, entries_by_word in self._entries.items():
            for start in range(len(turn_words) - turn_count + 1):
                words = set[str]().union(*turn_words[start : start + turn_count])
                for word in entries_by_word.keys() & words:
                    for entry in entries_by_word[word]:
                        shared_count = len(entry & words)
                        if shared_count >= JACCARD_THRESHOLD * (len(entry) + len(words) - shared_count):
                            return True
        return False


@cache
def load_evaluation_index() -> ChatIndex:
    """The index of the bundled test and tuning chats."""
    lines = (line for path in CASES_DIRECTORY.glob("ssa_*.jsonl") for line in path.read_bytes().splitlines())
    return ChatIndex(json.loads(line)["turns"] for line in lines)


def _split_words(text: str) -> list[str]:
    return _WORD.findall(text.lower())
