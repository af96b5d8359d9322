"""The row types of the corpus tables, and the enumerations of their columns. The enumeration values are stored."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    """The kind of an item, and of the request that generated it."""

    DIALOGUE = "dialogues"
    SENTENCE_TEMPLATE = "sentences"
    DIALOGUE_TEMPLATE = "exchanges"
    PASSAGE = "passages"
    REPAIR = "repairs"  # requests only


class TextKind(StrEnum):
    """The kind of an accepted text, after template expansion. `export` defaults to the first that has any text."""

    DIALOGUE = "dialogues"
    PASSAGE = "passages"
    SENTENCE = "sentences"
    TEMPLATE_DIALOGUE = "template_dialogues"


class Source(StrEnum):
    """The built-in sources. The source of an imported item is the absolute path of its file."""

    API = "api"
    STARTER = "starter"


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "val"


class Reason(StrEnum):
    """How an accepted text was repaired, or why a text was rejected."""

    CLEAN = "clean"
    UNFILTERED = "unfiltered"
    NAME_SWAPPED = "name swapped"
    REWRITTEN = "rewritten"
    TRUNCATED = "cut"
    EDITED = "edited"

    OUT_OF_VOCABULARY = "off the list"
    DUPLICATE = "duplicate"
    DROPPED = "dropped"
    MALFORMED = "malformed"
    INCOMPLETE_RESPONSE = "truncated"
    EMPTY_RESPONSE = "empty reply"
    UNKNOWN_SLOT = "unknown slot"
    ARTICLE_MISMATCH = "no agreement"
    NO_VALID_EXPANSION = "no expansion fits"


REPAIR_REASONS = (Reason.NAME_SWAPPED, Reason.REWRITTEN, Reason.TRUNCATED, Reason.EDITED)
ACCEPTED_REASONS = (Reason.CLEAN, Reason.UNFILTERED, *REPAIR_REASONS)

# The SQL predicate for an accepted row of `verdicts` or `judged`. It reads no text column.
IS_ACCEPTED_SQL = f"reason IN {tuple(reason.value for reason in ACCEPTED_REASONS)}"
# Only dialogues have a token count, so this needs no join with `items`.
FROM_ACCEPTED_DIALOGUES_SQL = f"FROM verdicts WHERE {IS_ACCEPTED_SQL} AND tokens > 0"


class Item(NamedTuple):
    """A row of the `items` table, in column order: one dialogue, template or passage, before any repair."""

    id: int
    source: str
    request_id: int | None
    kind: str
    text: str
    filtered: bool
    split: str
    hashes: list[int]  # the first is the exact hash
    duplicate_of: int | None = None
    allow_truncation: bool = True


class Plan(NamedTuple):
    """What a request specified for one dialogue."""

    turn_count: int
    scene: str
    user_role: str | None
    bot_role: str | None


class Curation(NamedTuple):
    """A row of the `curations` table, in column order. Backups store it as a JSON array."""

    exact_hash: int
    dropped: bool = False
    edited_text: str | None = None
    edit_source: str | None = None
    updated_at: float = 0.0


class Revocation(NamedTuple):
    """A row of the `revocations` table, in column order. Backups store it as a JSON array."""

    word: str
    revoked: bool  # false once the word is approved again
    updated_at: float


class OovTurn(NamedTuple):
    """A turn with out-of-vocabulary (OOV) words."""

    turn_index: int
    text: str
    words: tuple[str, ...]


@dataclass(frozen=True)
class RepairCandidate:
    """Turn `index` of the item with the ID `item`. A paid rewrite could remove its out-of-vocabulary `words`."""

    item: int
    index: int
    text: str
    words: tuple[str, ...]


# For each turn that blocks a rejected dialogue, the out-of-vocabulary words of each of its versions.
type BlockingWords = tuple[tuple[tuple[str, ...], ...], ...]


@dataclass(frozen=True)
class FilterResult:
    """`lines` is the accepted text, and is empty for a rejected one."""

    reason: Reason
    lines: tuple[str, ...] = ()
    oov_words: tuple[str, ...] = ()  # of the original text, with repeats
    repairable_turns: tuple[OovTurn, ...] = ()  # empty unless rewriting costs less than generating new text
    blocking_words: BlockingWords = ()
    token_count: int = 0  # of an accepted dialogue
