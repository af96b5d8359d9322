"""Parses and filters stored responses in the background, and feeds the results back to the scheduler."""

import asyncio
from collections.abc import Iterator

from pipeline.corpus import response_parser
from pipeline.generation.client import Completion, Failure
from pipeline.generation.options import Order
from pipeline.generation.request_builder import Request
from pipeline.generation.scheduler import CorpusSnapshot, RequestScheduler
from pipeline.generation.stop_conditions import CircuitBreaker, StopSignal
from pipeline.store import statistics
from pipeline.store.connection import open_read_only, open_transaction
from pipeline.workspace import Workspace

MIN_BATCH_SIZE = 12  # responses; small, so that the ledger writer never waits long for the store
ITEMS_PER_EXTRA_RESPONSE = 20_000  # each batch scans the stored hashes, so the batch size grows with the corpus
MAX_BACKLOG = 1_000  # responses


class ResponseProcessor:
    """The `Workload` of `generate`: it supplies the scheduler's requests and consumes their responses."""

    def __init__(self, workspace: Workspace, order: Order, stop: StopSignal) -> None:
        self.last_unusable: response_parser.Outcome | None = None
        self._workspace = workspace
        self._stop = stop
        self._breaker = None if order.keep_going else CircuitBreaker()
        self._backlog = 0
        self._is_batch_running = False
        self._has_work = asyncio.Event()
        with open_read_only(workspace) as db:
            self._scheduler = RequestScheduler(db, order)
            self.kept_count, self.rejected_count = statistics.count_items(db)

    @property
    def is_idle(self) -> bool:
        return not (self._has_work.is_set() or self._is_batch_running)

    def iter_candidate_requests(self, request_id: int, allow_new_text: bool, draining: bool) -> Iterator[Request]:
        if self._backlog < MAX_BACKLOG:
            yield from self._scheduler.iter_candidate_requests(request_id, allow_new_text, draining)

    def build_probe_request(self, request_id: int) -> Request:
        return self._scheduler.build_probe_request(request_id)

    def record_sent(self, request_id: int, request: Request) -> None:
        self._scheduler.record_sent(request_id, request)

    def record_result(self, request_id: int, request: Request, result: Completion | Failure) -> None:
        if isinstance(result, Failure):
            self._scheduler.record_failure(request_id, request, result)
        else:
            self._backlog += 1
        if self._backlog or request.turns:  # the turns of a failed repair become candidates again
            self._has_work.set()

    async def run(self) -> None:
        """Process responses until cancelled."""
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            self._is_batch_running = True
            excluded_item_ids = self._scheduler.get_excluded_item_ids()
            batch_size = MIN_BATCH_SIZE + (self.kept_count + self.rejected_count) // ITEMS_PER_EXTRA_RESPONSE
            batch_size = min(batch_size, self._backlog)
            outcomes, snapshot = await asyncio.to_thread(self._process_batch, batch_size, excluded_item_ids)
            for outcome in outcomes:
                self._record_outcome(outcome)
            self._scheduler.apply_snapshot(snapshot)
            self._backlog -= batch_size
            self._is_batch_running = False
            if self._backlog:
                self._has_work.set()

    def _process_batch(
        self, size: int, excluded_item_ids: set[int]
    ) -> tuple[list[response_parser.Outcome], CorpusSnapshot]:
        with open_transaction(self._workspace, defer_checkpoint=True) as db:
            outcomes = response_parser.process_responses(db, size)
            for outcome in outcomes:
                excluded_item_ids -= self._scheduler.get_repair_item_ids(outcome.response.request_id)
            self.kept_count, self.rejected_count = statistics.count_items(db)
            return outcomes, self._scheduler.load_snapshot(db, excluded_item_ids)

    def _record_outcome(self, outcome: response_parser.Outcome) -> None:
        self._scheduler.record_processed(outcome.response.request_id)
        if not outcome.is_usable:
            self.last_unusable = outcome
        if self._breaker:
            self._stop.fail_if_error(self._breaker.check_outcome(outcome))
