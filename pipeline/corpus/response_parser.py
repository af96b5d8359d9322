"""Parses stored responses into items and rewrites."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.corpus import ingestion
from pipeline.corpus.filtering import MIN_TRUNCATED_TURNS, UNISEX_NAMES
from pipeline.readers.markup import remove_reasoning
from pipeline.readers.records import drop_unanswered_turn
from pipeline.readers.transcript import parse_dialogues
from pipeline.store import items, ledger, plans
from pipeline.store.connection import Database, open_transaction
from pipeline.store.rows import Kind, Plan, Reason
from pipeline.workspace import Workspace
from vocab import normalize

MAX_TURNS = 60  # a longer block is several dialogues with no separator
MAX_REPEATABLE_TURN_CHARS = 30  # a longer turn that repeats indicates a generation loop
RESPONSES_PER_TRANSACTION = 200

_NUMBERED_LINE = re.compile(r"^[^\w\n]*(\d{1,4})[.):]?[ \t](.+)", re.MULTILINE)
_ECHOED_WORDS = re.compile(r"\[[^\[\]]*\]\s*$")  # a repair request lists the OOV words in brackets after each line
_LIST_MARKER = re.compile(r"^(?:\d+[.)]|[-*•]) +")
_EMPHASIS = re.compile(r"\*\*([^*\n]+)\*\*")
_NAME_PLACEHOLDER = re.compile(r"\[(?:your |my |user ?\d?(?:'s)? )?name\]", re.IGNORECASE)
_SLOT = re.compile(r"\{[\w.]+\}")
_MARKUP = re.compile(r"[\[\]{}<>|*#_\\`]")


class Outcome(NamedTuple):
    """A processed response. `is_usable` is true if any of its text is accepted or repairable."""

    response: ledger.UnparsedResponse
    is_usable: bool


class ParsedText(NamedTuple):
    text: str
    error: Reason | None


def process_pending_responses(workspace: Workspace) -> None:
    """Process every stored response that is not parsed yet, such as after a crash."""
    while True:
        with open_transaction(workspace) as db:
            if not process_responses(db, limit=RESPONSES_PER_TRANSACTION):
                return


def process_responses(db: Database, limit: int) -> list[Outcome]:
    """Parse and ingest up to `limit` stored responses that are not parsed yet."""
    responses = ledger.get_unparsed_responses(db, limit)
    request_ids = [response.request_id for response in responses]
    prompts = plans.get_prompts(db, request_ids)
    entries = []
    parse_errors = []
    rewrites = []
    for response in responses:
        complete = response.finish_reason == "stop"
        content = remove_reasoning(response.content)
        if response.kind == Kind.REPAIR:
            lines = parse_repairs(content, complete)
            for line_number, (item_id, turn_index) in enumerate(response.turns, 1):
                rewrites.append(items.Rewrite(item_id, turn_index, response.request_id, lines.get(line_number)))
            continue
        parsed_texts = list(parse_response(response.kind, content, complete))
        aligned_plans = _find_plans(response.kind, prompts[response.request_id], parsed_texts)
        for (text, error), plan in zip(parsed_texts, aligned_plans, strict=True):
            if error:
                parse_errors.append((response.request_id, error))
            else:
                entries.append(ingestion.Entry(response.source, response.request_id, response.kind, text, plan=plan))

    results = ingestion.ingest_records(db, entries)
    usable_request_ids = {item.request_id for item, result in results if result.lines or result.repairable_turns}
    items.insert_rewrites(db, rewrites)
    accepted_ids = ingestion.refilter_items(db, sorted({rewrite.item_id for rewrite in rewrites if rewrite.text}))
    usable_request_ids |= {rewrite.request_id for rewrite in rewrites if rewrite.item_id in accepted_ids}
    ledger.mark_parsed(db, request_ids, parse_errors)
    return [Outcome(response, response.request_id in usable_request_ids) for response in responses]


def parse_response(kind: str, content: str, complete: bool) -> Iterator[ParsedText]:
    """Each dialogue or template of a response, in order. The last text of an incomplete response is an error."""
    is_sentences = kind == Kind.SENTENCE_TEMPLATE
    blocks = _parse_sentence_lines(content) if is_sentences else parse_dialogues(content)
    if not blocks:
        yield ParsedText("", Reason.EMPTY_RESPONSE)
        return
    incomplete_block = None
    if not complete and len(blocks) == 1 and len(blocks[0]) > MIN_TRUNCATED_TURNS:
        blocks = [blocks[0][:-1]]  # one long dialogue: its complete turns are usable
    elif not complete and not content.endswith("\n" if is_sentences else "\n\n"):
        incomplete_block = blocks.pop()
    for block in blocks:
        turns = _clean_turns(kind, block if is_sentences else drop_unanswered_turn(block))
        yield ParsedText("\n".join(turns), None if 0 < len(turns) <= MAX_TURNS else Reason.MALFORMED)
    if incomplete_block is not None:
        yield ParsedText("\n".join(incomplete_block), Reason.INCOMPLETE_RESPONSE)


def parse_repairs(content: str, complete: bool) -> dict[int, str]:
    """The rewritten lines of a repair response, by line number."""
    complete_lines = content if complete else content[: content.rfind("\n") + 1]
    rewrites = {}
    for line_number, line in _NUMBERED_LINE.findall(complete_lines):
        text = normalize(_ECHOED_WORDS.sub("", line))
        if text and not _MARKUP.search(text):
            rewrites[int(line_number)] = text
    return rewrites


def _find_plans(kind: str, prompt: str, parsed_texts: Sequence[ParsedText]) -> list[Plan | None]:
    request_plans = plans.parse_plans(prompt) if kind == Kind.DIALOGUE else []
    return plans.align_plans(request_plans, [text.count("\n") + 1 for text, _ in parsed_texts])


def _parse_sentence_lines(content: str) -> list[tuple[str, ...]]:
    lines = (_LIST_MARKER.sub("", line.strip()) for line in content.splitlines())
    return [(line,) for line in lines if line and not line.startswith(("#", "```")) and not line.endswith(":")]


def _clean_turns(kind: str, block: Sequence[str]) -> list[str]:
    """Normalize the turns and fill name placeholders. A dialogue is truncated before markup or a repeated turn."""
    text = _EMPHASIS.sub(r"\1", "\n".join(block))
    for placeholder, name in zip(dict.fromkeys(_NAME_PLACEHOLDER.findall(text)), UNISEX_NAMES, strict=False):
        text = text.replace(placeholder, name)
    turns = [normalize(turn) for turn in text.split("\n")]
    is_dialogue = kind == Kind.DIALOGUE
    for index, turn in enumerate(turns):
        is_loop = len(turn) > MAX_REPEATABLE_TURN_CHARS and turn in turns[max(0, index - 2) : index]
        has_markup = _MARKUP.search(turn if is_dialogue else _SLOT.sub("", turn))
        if not turn or is_loop or has_markup:
            return turns[: index // 2 * 2] if is_dialogue and index >= MIN_TRUNCATED_TURNS else []
    return turns
