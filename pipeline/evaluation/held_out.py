"""Selects the dialogues and texts to score on, and excludes those that overlap the training data."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, pairwise
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.evaluation.adapters import Turns
from pipeline.evaluation.response_selection import CANDIDATE_COUNT
from pipeline.readers import find_files, read_file
from pipeline.store import splits
from pipeline.store.rows import Split
from pipeline.workspace import Workspace
from prompts import load_slot_classes
from vocab import bundled, normalize

MAX_DIALOGUES = 5000
MAX_TEXTS_PER_KIND = 2000
MIN_SHARED_WORDS = 8  # a shorter match, such as an exchange of greetings, is a coincidence
MIN_SHARED_FRACTION = 0.5  # of the words of the shorter dialogue
SWAPPED_SLOT_CLASSES = ("weekday", "color", "pet_name")

_WORD = re.compile(r"[^\W_]+")


def load_held_out_dialogues(workspaces: Sequence[Workspace], path: Path | None = None) -> list[Turns]:
    """The dialogues of `path`, or else of the first workspace's validation split, that no workspace trains on."""
    candidates = _iter_file(path) if path else _iter_split(workspaces[0], Split.VALIDATION)
    dialogues = list(dict.fromkeys(islice(candidates, MAX_DIALOGUES)))
    training_dialogues = (turns for workspace in workspaces for turns in _iter_split(workspace, Split.TRAIN))
    held_out = remove_overlapping(dialogues, training_dialogues)
    if path and len(held_out) < CANDIDATE_COUNT:
        raise PipelineError(
            f"{path} has {len(held_out)} dialogues that are not in the training data. "
            f"Give a file with {CANDIDATE_COUNT} or more."
        )
    return held_out


def load_held_out_texts(workspace: Workspace) -> list[str]:
    if not workspace.database.exists():
        return []
    passages = islice(splits.iter_passages(workspace, Split.VALIDATION), MAX_TEXTS_PER_KIND)
    return [*passages, *splits.iter_sentences(workspace, Split.VALIDATION, MAX_TEXTS_PER_KIND)]


def remove_overlapping(dialogues: Sequence[Turns], training_dialogues: Iterable[Turns]) -> list[Turns]:
    """`dialogues` without those that match a training dialogue, even one truncated, repaired or with swapped names."""
    if not dialogues:
        return []
    signatures = [_compute_signature(turns) for turns in dialogues]
    indices_by_turn_pair: defaultdict[tuple[Turns, Turns], list[int]] = defaultdict(list)
    for index, signature in enumerate(signatures):
        for turn_pair in pairwise(signature):
            indices_by_turn_pair[turn_pair].append(index)
    overlapping: set[int] = set()
    for training_signature in map(_compute_signature, training_dialogues):
        candidates = {index for pair in pairwise(training_signature) for index in indices_by_turn_pair.get(pair, ())}
        overlapping |= {index for index in candidates - overlapping if _is_match(signatures[index], training_signature)}
    return [turns for index, turns in enumerate(dialogues) if index not in overlapping]


def _is_match(signature: list[Turns], training_signature: list[Turns]) -> bool:
    turns = set(signature)
    training_turns = set(training_signature)
    if turns <= training_turns:
        return True
    shorter_word_count = min(_count_words(turns), _count_words(training_turns))
    return _count_words(turns & training_turns) >= max(MIN_SHARED_WORDS, MIN_SHARED_FRACTION * shorter_word_count)


def _count_words(turns: Iterable[Turns]) -> int:
    return sum(map(len, turns))


def _compute_signature(turns: Turns) -> list[Turns]:
    """Each turn's words in lower case, without those that repair or augmentation swaps."""
    ignored_words = _get_swappable_words()
    known_words = bundled().forms
    signature = []
    for turn in turns:
        kept_words = []
        for word in _WORD.findall(normalize(turn)):
            lowercase = word.lower()
            is_unknown_name = word != lowercase and lowercase not in known_words
            if not is_unknown_name and lowercase not in ignored_words:
                kept_words.append(lowercase)
        signature.append(tuple(kept_words))
    return signature


@cache
def _get_swappable_words() -> frozenset[str]:
    slot_words = [word for name in SWAPPED_SLOT_CLASSES for word in load_slot_classes()[name].words]
    return frozenset(word.lower() for word in (*slot_words, *bundled().names, "a", "an"))


def _iter_split(workspace: Workspace, split: Split) -> Iterator[Turns]:
    if workspace.database.exists():
        yield from splits.iter_dialogues(workspace, split)


def _iter_file(path: Path) -> Iterator[Turns]:
    records = (record for file in find_files(path) for record in read_file(file, "dialogues"))
    return (tuple(map(normalize, record)) for record in records if isinstance(record, tuple))
