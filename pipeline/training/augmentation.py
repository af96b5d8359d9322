"""The variants of a training dialogue for one epoch: slot swaps, its role, a retrieval example and typing noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random

from model.chat_format import Dialogue
from pipeline.chat.context import MAX_HISTORY_EXCHANGES
from pipeline.chat.features import extract_keywords
from pipeline.chat.names import Delexicalizer
from pipeline.chat.retrieval import retrieve_statements
from pipeline.chat.roles import DEFAULT_ROLE, format_role
from pipeline.training.slot_swaps import swap_slots
from pipeline.training.typos import add_typing_noise
from vocab import WordList

SLOT_SWAP_PROBABILITY = 0.5
DELEXICALIZATION_PROBABILITY = 0.5  # as in a chat; the other half teaches an exported model to copy any name
# A template dialogue is used whole with a probability of this value over its turn count: its small talk repeats in
# every expansion, so its retrieval example teaches more.
WHOLE_TEMPLATE_EXPECTED_TURNS = 2
MAX_WHOLE_TEMPLATE_TURNS = 8  # a longer one could be split between its fact and its question
# Clients send system messages like these by default, so the default role is sometimes trained with one.
GENERIC_SYSTEM_MESSAGES = ("You are a helpful assistant.", "You are a friend.", "You are a friendly chat bot.")
GENERIC_SYSTEM_PROBABILITY = 0.02

type Turns = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class DialogueAugmenter:
    """Without a `wordlist` the text may be in any language, so its words are not changed."""

    wordlist: WordList | None
    is_template: bool
    delexicalizer: Delexicalizer | None = None
    roles: Mapping[Turns, str] = field(default_factory=dict)  # of the dialogues whose bot is not in the default role
    _has_recall: dict[Turns, bool] = field(default_factory=dict, init=False)  # a cache: retrieval is slow

    def __call__(self, turns: Turns, rng: Random) -> list[Dialogue]:
        original_turns = turns
        if turns not in self._has_recall:
            self._has_recall[turns] = _find_recall(turns) is not None
        system = format_role(self.roles.get(turns, DEFAULT_ROLE))
        if self.wordlist and not system and rng.random() < GENERIC_SYSTEM_PROBABILITY:
            system = rng.choice(GENERIC_SYSTEM_MESSAGES)
        if self.wordlist and not self.is_template and rng.random() < SLOT_SWAP_PROBABILITY:
            turns = swap_slots(turns, self.wordlist, rng) or turns
        if self.delexicalizer and self._has_recall[original_turns] and rng.random() < DELEXICALIZATION_PROBABILITY:
            turns = tuple(map(self.delexicalizer.map_names(turns).delexicalize, turns))
        variants = []
        if not self.is_template or (
            len(turns) <= MAX_WHOLE_TEMPLATE_TURNS and rng.random() * len(turns) < WHOLE_TEMPLATE_EXPECTED_TURNS
        ):
            variants.append(Dialogue(turns))
        if self._has_recall[original_turns] and (memory_example := build_memory_example(turns, rng)):
            variants.append(memory_example)
        return [
            Dialogue(self._add_noise(variant.turns, rng), f"{system} {variant.memory}".strip()) for variant in variants
        ]

    def add_role(self, turns: Turns, rng: Random) -> list[Dialogue]:
        """The dialogue with its role and no augmentation, for validation."""
        return [Dialogue(turns, format_role(self.roles.get(turns, DEFAULT_ROLE)))]

    def _add_noise(self, turns: Turns, rng: Random) -> Turns:
        if self.wordlist is None:
            return turns
        return tuple(turn if index % 2 else add_typing_noise(turn, rng) for index, turn in enumerate(turns))


def build_memory_example(turns: Turns, rng: Random) -> Dialogue | None:
    """The last recall question of `turns` and its reply, with the retrieved statement and recent turns."""
    if (recall := _find_recall(turns)) is None:
        return None
    question_index, memory = recall
    start = max(question_index - 2 * rng.randint(0, MAX_HISTORY_EXCHANGES), 0)
    return Dialogue(turns[start : question_index + 2], memory)


def _find_recall(turns: Turns) -> tuple[int, str] | None:
    """The index of the last question whose reply uses its retrieved statement, and that statement.

    A reply that needs anything else from the earlier turns would teach the model to invent facts.
    """
    for index in range(len(turns) - 2, 0, -2):
        if memory := " ".join(retrieve_statements(turns[index], turns[:index:2])):
            recalled_keywords = extract_keywords(turns[index + 1]) - extract_keywords(turns[index])
            needed_keywords = recalled_keywords & extract_keywords(" ".join(turns[:index:2]))
            if needed_keywords and needed_keywords <= extract_keywords(memory):
                return index, memory
    return None
