"""Chooses the next request: repairs of paid text first, then the kind of text that is furthest below its target."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from pipeline.corpus import diversity
from pipeline.errors import PipelineError
from pipeline.generation.client import Failure
from pipeline.generation.options import Order
from pipeline.generation.request_builder import FULL_BATCH_SIZES, TOKENS_PER_LINE, Request, RequestBuilder
from pipeline.store import items, vocabulary
from pipeline.store.connection import Database
from pipeline.store.rows import RepairCandidate
from prompts import Prompts

# The fraction of the output for each request kind, by the value of --only.
OUTPUT_FRACTIONS: dict[str | None, dict[str, float]] = {
    None: {"dialogues": 0.82, "sentences": 0.02, "exchanges": 0.16},
    "dialogues": {"dialogues": 1.0},
    "templates": {"sentences": 0.11, "exchanges": 0.89},
}
MEAN_LINES_PER_ITEM = {"dialogues": 5, "sentences": 1, "exchanges": 5}
WORDLIST_TOKENS = 6_500  # approximate size of the word list in a prompt
MAX_WORDLIST_COST_FRACTION = 0.2  # of a request's output cost; above it the word list is omitted
SINGLE_STYLE_SIZE_DIVISOR = 10
AVOIDED_WORD_COUNT = 25
MAX_AVOIDED_WORD_LENGTH = 24
MAX_REPAIR_FAILURES = 3
MAX_REPAIR_CANDIDATES = 2_000
WORD_STATISTICS_GROWTH_FACTOR = 1.25  # corpus growth after which word statistics are recomputed


@dataclass(frozen=True)
class CorpusSnapshot:
    """The store's state as the scheduler needs it. The word lists are None if they were not recomputed."""

    repair_candidates: list[RepairCandidate]
    underrepresented_words: list[str] | None = None
    avoided_words: list[str] | None = None


class RequestScheduler:
    def __init__(self, db: Database, order: Order) -> None:
        self._builder = RequestBuilder(Prompts(order.prompts, order.scenes), vocabulary.get_wordlist(db))
        if order.only != "dialogues" and not self._builder.fact_slots:
            raise PipelineError("The word list has too few words to fill template slots. Pass --only dialogues.")
        # A deferred candidate is requested on every tick.
        self._build_request = lru_cache(1)(self._builder.build_request)
        self._fractions = OUTPUT_FRACTIONS[order.only]
        self._uses_single_prompts = order.uses_single_prompts
        self._requested_lines: Counter[str] = Counter()
        self._repair_candidates: list[RepairCandidate] = []
        self._repair_item_ids_by_request: dict[int, set[int]] = {}
        self._repair_failure_counts: Counter[int] = Counter()
        self._item_count_at_last_statistics = 0
        price = order.endpoint.get_price_schedule().off_peak
        output_tokens = FULL_BATCH_SIZES["dialogues"] * MEAN_LINES_PER_ITEM["dialogues"] * TOKENS_PER_LINE
        max_wordlist_cost = MAX_WORDLIST_COST_FRACTION * price.compute_cost(output_tokens=output_tokens)
        is_affordable = price.compute_cost(cached_tokens=WORDLIST_TOKENS) <= max_wordlist_cost
        self._includes_wordlist = is_affordable and not self._uses_single_prompts
        self.apply_snapshot(self.load_snapshot(db, excluded_item_ids=set()))

    def get_excluded_item_ids(self) -> set[int]:
        """Dialogues with a repair in progress, or with their repair retries exhausted."""
        exhausted = {item for item, count in self._repair_failure_counts.items() if count >= MAX_REPAIR_FAILURES}
        return exhausted.union(*self._repair_item_ids_by_request.values())

    def load_snapshot(self, db: Database, excluded_item_ids: set[int]) -> CorpusSnapshot:
        """Read the store. This may run in a worker thread while requests are being scheduled."""
        candidates = []
        if "dialogues" in self._fractions:
            candidates = items.get_repair_candidates(db, excluded_item_ids, limit=MAX_REPAIR_CANDIDATES)
        item_count = items.get_next_id(db)
        if item_count <= self._item_count_at_last_statistics * WORD_STATISTICS_GROWTH_FACTOR:
            return CorpusSnapshot(candidates)
        self._item_count_at_last_statistics = item_count
        underrepresented_words = diversity.find_underrepresented_words(
            vocabulary.get_wordlist(db), vocabulary.count_words(db)
        )
        oov_counts = vocabulary.count_oov_words(db, AVOIDED_WORD_COUNT, ["api", "starter"])
        avoided_words = [word for word, count, _ in oov_counts if count > 1 and len(word) <= MAX_AVOIDED_WORD_LENGTH]
        return CorpusSnapshot(candidates, underrepresented_words, avoided_words)

    def apply_snapshot(self, snapshot: CorpusSnapshot) -> None:
        excluded_item_ids = self.get_excluded_item_ids()
        self._repair_candidates = [turn for turn in snapshot.repair_candidates if turn.item not in excluded_item_ids]
        if snapshot.underrepresented_words is not None and snapshot.avoided_words is not None:
            self._builder.underrepresented_words = snapshot.underrepresented_words
            self._builder.avoided_words = snapshot.avoided_words
            self._build_request.cache_clear()

    def iter_candidate_requests(self, request_id: int, allow_new_text: bool, draining: bool) -> Iterator[Request]:
        """Candidates in order of preference. When `draining`, they include progressively smaller requests."""
        kind = self._select_kind()
        repair_size = self._get_batch_size("repairs")
        if len(self._repair_candidates) >= repair_size:
            yield self._builder.build_repair_request(self._select_repair_turns(repair_size), self._includes_wordlist)
        elif allow_new_text:
            if self._uses_single_prompts and kind == "dialogues":
                yield self._builder.build_single_request(request_id)
            yield self._build_request(kind, request_id, self._get_batch_size(kind), self._includes_wordlist)
        if not draining:
            return
        if self._repair_candidates:
            for size, includes_wordlist in self._list_decreasing_sizes("repairs"):
                yield self._builder.build_repair_request(self._select_repair_turns(size), includes_wordlist)
        if allow_new_text:
            for size, includes_wordlist in self._list_decreasing_sizes(kind):
                yield self._build_request(kind, request_id, size, includes_wordlist)

    def build_probe_request(self, request_id: int) -> Request:
        return self._build_request(self._select_kind(), request_id, 1, False)

    def record_sent(self, request_id: int, request: Request) -> None:
        self._requested_lines[request.kind] += request.lines
        if request.turns:
            self._repair_item_ids_by_request[request_id] = {turn.item for turn in request.turns}
            del self._repair_candidates[: len(request.turns)]

    def record_failure(self, request_id: int, request: Request, failure: Failure) -> None:
        self._requested_lines[request.kind] -= request.lines
        item_ids = self._repair_item_ids_by_request.pop(request_id, set())
        if not (failure.is_rate_limit or failure.is_parameter_rejection):
            self._repair_failure_counts.update(item_ids)

    def get_repair_item_ids(self, request_id: int) -> set[int]:
        return self._repair_item_ids_by_request.get(request_id, set())

    def record_processed(self, request_id: int) -> None:
        self._repair_item_ids_by_request.pop(request_id, None)

    def _get_batch_size(self, kind: str) -> int:
        return FULL_BATCH_SIZES[kind] // (SINGLE_STYLE_SIZE_DIVISOR if self._uses_single_prompts else 1)

    def _list_decreasing_sizes(self, kind: str) -> list[tuple[int, bool]]:
        """(size, includes_wordlist) down to size 1. Below half size, the word list would dominate the reservation."""
        full_size = self._get_batch_size(kind)
        with_wordlist = [(full_size, True), (full_size // 2, True)] if self._includes_wordlist else []
        return with_wordlist + [(full_size >> shift, False) for shift in range(full_size.bit_length())]

    def _select_kind(self) -> str:
        def compute_progress(kind: str) -> float:
            half_batch_lines = self._get_batch_size(kind) * MEAN_LINES_PER_ITEM[kind] / 2
            return (self._requested_lines[kind] + half_batch_lines) / self._fractions[kind]

        return min(self._fractions, key=compute_progress)

    def _select_repair_turns(self, size: int) -> list[RepairCandidate]:
        """About `size` candidates, without splitting a dialogue."""
        turns: list[RepairCandidate] = []
        for _, dialogue_turns in groupby(self._repair_candidates, lambda turn: turn.item):
            if len(turns) >= size:
                break
            turns += dialogue_turns
        return turns
