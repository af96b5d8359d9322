"""The send loop: reserve, write the ledger, send, settle. It is independent of the kind of request."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

from pipeline.errors import PipelineError
from pipeline.generation import stop_conditions
from pipeline.generation.budget import BudgetTracker
from pipeline.generation.client import Client, Completion, Failure
from pipeline.generation.concurrency import WARMUP_REQUESTS, ConcurrencyLimiter
from pipeline.generation.ledger_writer import LedgerWriter
from pipeline.generation.options import Order
from pipeline.generation.pricing import Price
from pipeline.generation.request_builder import Request
from pipeline.generation.stop_conditions import StopSignal
from pipeline.store import ledger

TICK_SECONDS = 0.05
REPAIR_RESERVE_FRACTION = 0.02  # the end of the budget pays for repairs only: tiny requests are slow and yield little
BACKUP_DELAY_LATENCY_FRACTION = 0.1  # each batch of requests creates a backup file, so batches are spaced out

log = logging.getLogger(__name__)


class Workload(Protocol):
    """Supplies requests to a `Dispatcher` and receives their results."""

    @property
    def is_idle(self) -> bool:
        """False while background work may still produce requests."""

    def iter_candidate_requests(self, request_id: int, allow_new_text: bool, draining: bool) -> Iterator[Request]:
        """Candidates in order of preference. The first that fits the budget is sent."""

    def build_probe_request(self, request_id: int) -> Request | None:
        """The cheapest request that shows whether the server has recovered."""

    def record_sent(self, request_id: int, request: Request) -> None: ...

    def record_result(self, request_id: int, request: Request, result: Completion | Failure) -> None:
        """Called after the result is committed to the ledger."""


@dataclass(kw_only=True)
class InFlightRequest:
    reservation: ledger.Reservation
    request: Request
    max_tokens: int
    is_probe: bool
    sent_at: float  # monotonic clock
    concurrent_count: int = 0  # other requests in flight once its batch was sent


class Dispatcher:
    """Call `run` for each phase, and `drain` at the end, also after an error."""

    def __init__(
        self,
        *,
        order: Order,
        workload: Workload,
        client: Client,
        budget: BudgetTracker,
        writer: LedgerWriter,
        stop: StopSignal,
        max_responses: float = math.inf,
        on_tick: Callable[[], None] = lambda: None,
    ) -> None:
        self._order = order
        self._workload = workload
        self._client = client
        self._budget = budget
        self._writer = writer
        self._stop = stop
        self._max_responses = max_responses
        self._on_tick = on_tick
        self._schedule = order.endpoint.get_price_schedule()
        self._limiter = ConcurrencyLimiter(order.max_concurrency)
        self._in_flight: dict[asyncio.Task[Completion | Failure], InFlightRequest] = {}
        self._outage_detected_at: float | None = None
        self._last_batch_at = 0.0
        self._announced_start = 0.0
        self._is_waiting = False  # a request is ready, but must not be sent yet
        self._is_at_hard_limit = False
        self.response_count = 0
        self.latest_price = self._schedule.off_peak

    @property
    def in_flight_count(self) -> int:
        return len(self._in_flight)

    async def run(self, *, soft_limit: float = math.inf, hard_limit: float = math.inf) -> None:
        """Send requests until a limit is reached. A phase with an explicit limit does not wait for stragglers.

        New text is requested until the expected spend reaches `soft_limit`. Nothing more is sent once the maximum
        spend would exceed `hard_limit`. Both are nanodollars.
        """
        self._is_at_hard_limit = False
        is_final_phase = soft_limit == hard_limit == math.inf
        while not self._stop.requested.is_set():
            self._stop.fail_if_error(stop_conditions.check_disk_space(self._writer.workspace.root))
            results = self._collect_results()
            has_active_requests = any(not self._is_straggler(entry) for entry in self._in_flight.values())
            draining = not results and not has_active_requests and self._workload.is_idle
            new_requests = self._reserve_requests(soft_limit, hard_limit, draining)
            await self._write_ledger(results, new_requests)
            await self._send_requests(new_requests)
            self._on_tick()
            has_work = new_requests or self._is_waiting or (is_final_phase and self._in_flight)
            if draining and not has_work:
                return
            await self._wait_for_result()

    async def drain(self) -> None:
        """Store every response in flight. An aborted request stays in the ledger at its reserved cost."""
        try:
            while True:
                try:
                    await self._write_ledger(self._collect_results(), [])
                except Exception as error:  # the writer keeps the responses, and the others must still be collected
                    self._stop.fail(error)
                if not self._in_flight or self._stop.aborted.is_set():
                    return
                await self._wait_for_result()
        finally:
            for task in self._in_flight:
                task.cancel()
            await asyncio.gather(*self._in_flight, return_exceptions=True)
            await asyncio.to_thread(self._writer.flush)

    async def _wait_for_result(self) -> None:
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        else:
            await asyncio.sleep(TICK_SECONDS / 5)

    def _is_straggler(self, entry: InFlightRequest) -> bool:
        return self._limiter.is_straggler(entry.sent_at)

    def _collect_results(self) -> list[tuple[InFlightRequest, Completion | Failure]]:
        results = []
        for task in [task for task in self._in_flight if task.done()]:
            entry = self._in_flight.pop(task)
            result = task.result()
            self._settle(entry, result)
            if isinstance(result, Completion):
                self._record_completion(entry, result)
            elif not result.is_parameter_rejection:
                self._record_failure(entry, result)
            results.append((entry, result))
        return results

    def _settle(self, entry: InFlightRequest, result: Completion | Failure) -> None:
        self.latest_price = self._schedule.get_max_price(entry.reservation.sent_at, time.time())
        response = self._budget.settle(entry.reservation.request_id, entry.request, result, self.latest_price)
        self._writer.add_response(response)

    def _record_completion(self, entry: InFlightRequest, completion: Completion) -> None:
        self.response_count += 1
        self._limiter.record_success(latency=time.monotonic() - entry.sent_at)
        if self._outage_detected_at is not None and entry.sent_at > self._outage_detected_at:
            self._outage_detected_at = None
        if self._schedule.is_free:
            self._stop.fail_if_error(stop_conditions.check_zero_cost(completion))
        else:
            self._stop.fail_if_error(stop_conditions.check_output_limit(completion, entry.max_tokens))

    def _record_failure(self, entry: InFlightRequest, failure: Failure) -> None:
        if failure.possibly_billed and not self._schedule.is_free:
            self._outage_detected_at = time.monotonic()
        self._limiter.record_failure(failure, entry.sent_at, entry.concurrent_count)
        has_responded = self.response_count > 0
        self._stop.fail_if_error(
            stop_conditions.check_failure(failure, self._limiter.failed_round_count, has_responded)
        )

    def _reserve_requests(self, soft_limit: float, hard_limit: float, draining: bool) -> list[InFlightRequest]:
        new_requests: list[InFlightRequest] = []
        self._is_waiting = False
        while not (self._stop.requested.is_set() or self._is_at_hard_limit):
            pending = [*self._in_flight.values(), *new_requests]
            if not self._has_capacity(pending):
                break
            now = time.time()
            start = now if self._order.now else self._schedule.find_off_peak_start(now, self._order.timeout)
            price = self._schedule.get_max_price(start, start + self._order.timeout)
            allow_new_text = self._allows_new_text(pending, price, soft_limit)
            entry = self._select_request(price, now, allow_new_text, draining=draining and not new_requests)
            if entry is None or not self._budget.is_within_in_flight_limit(entry.reservation.reserved_cost):
                break
            amount = entry.reservation.reserved_cost
            self._is_at_hard_limit = self._budget.spent + self._budget.reserved + amount > hard_limit
            self._is_waiting = not self._is_at_hard_limit and self._must_wait(now, start)
            if self._is_at_hard_limit or self._is_waiting:
                break
            request_id = self._writer.allocate_request_id()
            self._budget.reserve(request_id, amount)
            self._workload.record_sent(request_id, entry.request)
            new_requests.append(entry)
        return new_requests

    def _has_capacity(self, pending: list[InFlightRequest]) -> bool:
        if len(pending) >= self._limiter.limit or self.response_count + len(pending) >= self._max_responses:
            return False
        is_probing = any(entry.is_probe and not self._is_straggler(entry) for entry in pending)
        return not (self._outage_detected_at is not None and is_probing)

    def _allows_new_text(self, pending: list[InFlightRequest], price: Price, soft_limit: float) -> bool:
        if self._budget.remaining < REPAIR_RESERVE_FRACTION * self._budget.budget:
            return False
        expected_cost = price.compute_cost(output_tokens=sum(entry.request.expected_tokens for entry in pending))
        is_warming_up = self.response_count + len(pending) < WARMUP_REQUESTS
        return is_warming_up or self._budget.spent + expected_cost < soft_limit

    def _select_request(self, price: Price, now: float, allow_new_text: bool, draining: bool) -> InFlightRequest | None:
        """The first candidate that fits the budget. During an outage, a probe is sent instead of it."""
        request_id = self._writer.next_request_id
        candidates = self._workload.iter_candidate_requests(request_id, allow_new_text, draining)
        request = next((candidate for candidate in candidates if self._is_affordable(candidate, price)), None)
        if request is None:
            return None
        is_probe = self._outage_detected_at is not None
        if is_probe and (probe := self._workload.build_probe_request(request_id)) and self._is_affordable(probe, price):
            request = probe
        max_tokens = self._client.get_max_tokens(request)
        reservation = ledger.Reservation(
            request_id=request_id,
            source=ledger.API_SOURCE,
            kind=request.kind,
            prompt=request.user,
            turns=[[turn.item, turn.index] for turn in request.turns],
            reserved_cost=self._budget.estimate_max_cost(request, max_tokens, price),
            sent_at=now,
        )
        return InFlightRequest(
            reservation=reservation, request=request, max_tokens=max_tokens, is_probe=is_probe, sent_at=time.monotonic()
        )

    def _is_affordable(self, request: Request, price: Price) -> bool:
        max_cost = self._budget.estimate_max_cost(request, self._client.get_max_tokens(request), price)
        return max_cost <= self._budget.available

    def _must_wait(self, now: float, off_peak_start: float) -> bool:
        if off_peak_start > now:
            self._announce_wait(now, off_peak_start)
            return True
        resume_at = self._limiter.resume_at
        if self._writer.backup:
            backup_delay = BACKUP_DELAY_LATENCY_FRACTION * self._limiter.recent_max_latency
            resume_at = max(resume_at, self._last_batch_at + backup_delay)
        return resume_at > time.monotonic()

    def _announce_wait(self, now: float, off_peak_start: float) -> None:
        if off_peak_start == self._announced_start:
            return
        self._announced_start = off_peak_start
        # A warning, so that a program with no logging configuration does not wait for hours silently.
        log.warning(
            "Peak pricing applies now or within --timeout. Waiting until %s UTC (%d min); pass --now to pay it.",
            f"{datetime.fromtimestamp(off_peak_start, UTC):%H:%M}",
            math.ceil((off_peak_start - now) / 60),
        )

    async def _write_ledger(
        self, results: list[tuple[InFlightRequest, Completion | Failure]], new_requests: list[InFlightRequest]
    ) -> None:
        await asyncio.to_thread(self._writer.commit, [entry.reservation for entry in new_requests])
        for entry, result in results:
            self._workload.record_result(entry.reservation.request_id, entry.request, result)

    async def _send_requests(self, new_requests: list[InFlightRequest]) -> None:
        """Send requests whose reservations are committed, once the backup has them too."""
        if self._writer.backup and (new_requests or self._writer.is_backup_due):
            try:
                await asyncio.to_thread(self._writer.save_backup)
            except PipelineError as error:
                self._stop.fail(error)
        concurrent_count = len(self._in_flight) + len(new_requests) - 1
        for entry in new_requests:
            if self._stop.requested.is_set():
                self._settle(entry, Failure(message="cancelled before sending", possibly_billed=False))
                continue
            entry.concurrent_count = concurrent_count
            entry.sent_at = self._last_batch_at = time.monotonic()
            self._in_flight[asyncio.create_task(self._client.send_request(entry.request, entry.max_tokens))] = entry
