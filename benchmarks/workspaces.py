"""Workspaces of a chosen size, from synthetic variations of the starter text. The text is for timing, not training.

Up to the reference size, every text is stored as a response, then parsed, deduplicated, filtered and expanded.
A larger workspace is the reference with its rows multiplied in SQL: each copy of a row gets new IDs and hashes, and a
distinct word before its text.
"""

import random
import shutil
from collections.abc import Iterator
from functools import cache
from itertools import batched, islice

from pipeline.corpus.response_parser import parse_response
from pipeline.corpus.templates import MAX_EXPANSIONS
from pipeline.readers.scenes import read_scenes
from pipeline.starter import StarterResponse, add_free_responses, iter_starter_responses
from pipeline.store import items, ledger, statistics
from pipeline.store.connection import Database, open_read_only, open_transaction
from pipeline.store.rows import Kind
from pipeline.workspace import Workspace
from prompts import Prompts
from vocab import bundled

REFERENCE_COUNTS = {Kind.SENTENCE_TEMPLATE: 4_600_000, Kind.DIALOGUE_TEMPLATE: 100_000, Kind.DIALOGUE: 100_000}
MAX_TEXTS_PER_ROUND = 8_000
OOV_DIALOGUE_FRACTION = 0.25
WORDS = [word for word in bundled().headwords if len(word) > 3 and word.isalpha()]
OOV_WORDS = ["lasagna", *(f"{word}ola" for word in WORDS)]  # the most frequent first


@cache
def _load_starter_texts(kind: str) -> list[str]:
    contents = (response.content for response in iter_starter_responses() if response.kind == kind)
    return [text for content in contents for text, error in parse_response(kind, content, complete=True) if not error]


@cache
def _load_starter_exchanges() -> list[tuple[str, ...]]:
    return [pair for text in _load_starter_texts(Kind.DIALOGUE) for pair in batched(text.split("\n"), 2, strict=True)]


def iter_templates(kind: str, rng: random.Random) -> Iterator[str]:
    """Starter templates, with random words around each line so that they are not near duplicates."""
    while True:
        lines = rng.choice(_load_starter_texts(kind)).split("\n")
        yield "\n".join("{} {}: {line} {}.".format(*map(str.title, rng.sample(WORDS, 3)), line=line) for line in lines)


def iter_dialogues(rng: random.Random) -> Iterator[str]:
    """Exchanges of different starter dialogues, each with one more word. Some have an out-of-vocabulary word."""
    while True:
        turns = []
        for user_turn, bot_turn in rng.sample(_load_starter_exchanges(), rng.randint(3, 6)):
            turns += [user_turn, f"{bot_turn} {rng.choice(WORDS).title()}."]
        if rng.random() < OOV_DIALOGUE_FRACTION:
            word_index = int(len(OOV_WORDS) ** rng.random()) - 1
            turns[rng.randrange(len(turns))] += f" I like {OOV_WORDS[word_index]}."
        yield "\n".join(turns)


def grow_workspace(workspace: Workspace, kind: str, target_count: int) -> int:
    """Add text of `kind` until about `target_count` texts are accepted. Returns their number."""
    scenes = read_scenes(Prompts().scenes_path)
    while True:
        with open_read_only(workspace) as db:
            counts = statistics.count_accepted(db) if kind == Kind.DIALOGUE else statistics.count_expansions(db)
            rng = random.Random(items.get_next_id(db))
        accepted_count = counts.get(kind, 0)
        if accepted_count >= 0.999 * target_count:
            return accepted_count
        texts = iter_dialogues(rng) if kind == Kind.DIALOGUE else iter_templates(kind, rng)
        text_count = min(MAX_TEXTS_PER_ROUND, (target_count - accepted_count) // MAX_EXPANSIONS.get(kind, 1) + 1)
        responses = []
        for batch in batched(islice(texts, text_count), 100 if kind == Kind.SENTENCE_TEMPLATE else 40, strict=False):
            plans = [f"2|{scene.topic}|{scene.user}, {scene.bot}" for scene in rng.choices(scenes, k=len(batch))]
            prompt = "\n".join([str(rng.random()), *plans])
            responses.append(StarterResponse(kind, prompt, "\n\n".join(batch)))
        add_free_responses(workspace, responses)


def multiply_workspace(source: Workspace, target: Workspace, factor: int) -> None:
    shutil.copytree(source.root, target.root)
    with open_read_only(source) as db:
        item_count = items.get_next_id(db) - 1
        request_count = ledger.get_next_request_id(db) - 1
    for copy_index in range(1, factor):
        with open_transaction(target) as db:
            _copy_rows(db, copy_index, item_count, request_count)


def _copy_rows(db: Database, copy_index: int, item_count: int, request_count: int) -> None:
    item_offset = copy_index * item_count
    request_offset = copy_index * request_count
    new_item = f"item + {item_offset} AS item"
    new_request = f"request + {request_offset} AS request"
    new_text = f"'{WORDS[copy_index].title()}. ' || text AS text"
    new_hashes = f"list_transform(keys, lambda key: hash(key, {copy_index})) AS keys"
    new_ids = f"id + {item_offset} AS id, duplicate_of + {item_offset} AS duplicate_of"
    copies = {
        "requests": (f"id + {request_offset} AS id", f"id <= {request_count}"),
        "replies": (new_request, f"request <= {request_count}"),
        "parsed": (new_request, f"request <= {request_count}"),
        "items": (f"{new_ids}, {new_request}, {new_text}, {new_hashes}", f"id <= {item_count}"),
        "plans": (new_item, f"item <= {item_count}"),
        "verdicts": (f"{new_item}, {new_text}", f"item <= {item_count}"),
        "expansions": (f"{new_item}, {new_text}, hash(key, {copy_index}) AS key", f"item <= {item_count}"),
    }
    for table, (replacements, condition) in copies.items():
        db.execute(f"INSERT INTO {table} SELECT * REPLACE ({replacements}) FROM {table} WHERE {condition}")
