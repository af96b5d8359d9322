"""`generate`: a pilot batch, a yield check, a price check at half of the budget, then the remainder."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from pipeline.corpus import response_parser
from pipeline.generation import balance, stop_conditions
from pipeline.generation.backup import Backup
from pipeline.generation.balance import BalanceMonitor
from pipeline.generation.budget import BudgetTracker
from pipeline.generation.client import Client
from pipeline.generation.dispatcher import Dispatcher
from pipeline.generation.ledger_writer import LedgerWriter, recover_responses
from pipeline.generation.options import Order, Progress
from pipeline.generation.pricing import format_usd
from pipeline.generation.processor import ResponseProcessor
from pipeline.generation.stop_conditions import StopSignal
from pipeline.generation.yield_estimate import estimate_relative_yield
from pipeline.store import ledger, statistics, vocabulary
from pipeline.store.connection import open_read_only, open_transaction
from pipeline.store.ledger import NANODOLLARS_PER_USD
from pipeline.summary import Status, status
from pipeline.workspace import Workspace

PILOT_FRACTION = 0.03  # of the remaining budget
UNVERIFIED_FRACTION = 0.5  # of the remaining budget; spent before the price check, so doubled prices still fit
REPORTED_OOV_WORD_COUNT = 10
INTERRUPT_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class GenerationResult:
    request_count: int
    is_interrupted: bool
    error: Exception | None


def generate(workspace: Workspace, order: Order, progress: Callable[[Progress], None] = lambda _: None) -> Status:
    """Generate templates and dialogues until a limit of `order` is reached. A later call resumes from there.

    On KeyboardInterrupt it stops sending, stores the responses in flight, and raises it again.
    """
    client = Client(order.endpoint, order.timeout)
    with workspace.acquire_job_lock("generate"):
        recover_responses(workspace)
        response_parser.process_pending_responses(workspace)
        backup = Backup(workspace, order.backup) if order.backup else None
        writer = LedgerWriter(workspace, backup)
        stop = StopSignal()
        generation_run = GenerationRun(order, client, writer, stop, progress)
        # In a worker thread, KeyboardInterrupt cannot interrupt a write, and a notebook's event loop does not conflict.
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(asyncio.run, generation_run.execute())
            wait_interruptibly(future, stop)
        result = future.result()
        try:
            response_parser.process_pending_responses(workspace)  # this also checkpoints the write-ahead log
        finally:
            writer.save_backup()
    if result.is_interrupted:
        raise KeyboardInterrupt
    if result.error:
        raise result.error
    summary = status(workspace)
    if not result.request_count:
        log.info("No requests sent: %s.", _describe_reached_limit(order, summary))
    return summary


def _describe_reached_limit(order: Order, summary: Status) -> str:
    if order.requests is not None and summary.replies >= order.requests:
        return f"the workspace has {summary.replies:,} responses, and the cumulative --requests is {order.requests:,}"
    spent_usd = summary.spent_usd - summary.spent_by_kind.get(ledger.JUDGE_KIND, 0)
    return f"${spent_usd:.4f} of the cumulative --budget ${order.budget or 0:.4f} is already spent"


def wait_interruptibly[T](future: Future[T], stop: StopSignal) -> None:
    while not future.done():
        try:
            wait([future], timeout=INTERRUPT_POLL_SECONDS)
        except KeyboardInterrupt:
            stop.interrupt()
            if not stop.aborted.is_set():
                log.warning("Stopping. Waiting for the responses in flight; press Ctrl-C again to discard them.")


class GenerationRun:
    """Connects the dispatcher, the response processor and the balance monitor, and runs the phases in order."""

    def __init__(
        self, order: Order, client: Client, writer: LedgerWriter, stop: StopSignal, progress: Callable[[Progress], None]
    ) -> None:
        self._workspace = writer.workspace
        self._order = order
        self._client = client
        self._writer = writer
        self._stop = stop
        self._started_at = time.monotonic()
        with open_read_only(self._workspace) as db:
            self._initial_spend = ledger.get_spend(db)
            self._initial_tokens = statistics.count_paid_tokens(db)
            self._initial_dialogue_cost = ledger.get_answered_dialogue_cost(db)
            self._carryover = ledger.get_unreconciled_cost(db, sent_after=time.time() - balance.MAX_LAG_SECONDS)
        self._max_responses = (order.requests or math.inf) - self._initial_spend.response_count
        # A free server needs no budget, whatever the workspace has spent on others.
        self._budget = BudgetTracker(0)
        if not order.is_free:
            self._budget = BudgetTracker(order.budget_nanodollars, self._initial_spend.generation_cost)
        self._processor = ResponseProcessor(self._workspace, order, stop)
        self._dispatcher = Dispatcher(
            order=order,
            workload=self._processor,
            client=client,
            budget=self._budget,
            writer=writer,
            stop=stop,
            max_responses=self._max_responses,
            on_tick=lambda: progress(self._compute_progress()),
        )

    async def execute(self) -> GenerationResult:
        first_request_id = self._writer.next_request_id
        try:
            monitor = await self._create_monitor()
            async with asyncio.TaskGroup() as group:
                workers = [self._processor.run(), *([monitor.run()] if monitor else [])]
                tasks = [group.create_task(self._stop_on_error(worker)) for worker in workers]
                await self._stop_on_error(self._run_phases(monitor))
                await self._stop_on_error(self._dispatcher.drain())
                for task in tasks:
                    task.cancel()
            if monitor:
                await self._stop_on_error(self._record_balance(monitor))
        finally:
            await self._client.close()
        return GenerationResult(
            request_count=self._writer.next_request_id - first_request_id,
            is_interrupted=self._stop.is_interrupted,
            error=self._stop.error,
        )

    async def _stop_on_error(self, work: Awaitable[None]) -> None:
        """Defer an error until the responses in flight are stored. `generate` raises it then."""
        try:
            await work
        except Exception as error:
            self._stop.fail(error)

    async def _create_monitor(self) -> BalanceMonitor | None:
        if not self._order.check_balance or self._budget.available <= 0:
            return None
        initial_balance = await self._client.fetch_balance()
        if initial_balance is None:
            if self._order.endpoint.is_deepseek:
                log.warning("Cannot read the account balance, so this run cannot detect a price change.")
            return None
        return BalanceMonitor(
            client=self._client,
            budget=self._budget,
            writer=self._writer,
            stop=self._stop,
            initial_balance=initial_balance,
            carryover=self._carryover,
        )

    async def _run_phases(self, monitor: BalanceMonitor | None) -> None:
        initial_spent = self._budget.spent
        initial_available = self._budget.available
        if not self._order.is_free:
            await self._dispatcher.run(soft_limit=initial_spent + PILOT_FRACTION * initial_available)
            await asyncio.to_thread(self._check_pilot)
        if monitor and UNVERIFIED_FRACTION * initial_available >= balance.MIN_VISIBLE_COST:
            await self._dispatcher.run(hard_limit=initial_spent + UNVERIFIED_FRACTION * initial_available)
            if self._dispatcher.response_count < self._max_responses:
                await monitor.wait_until_settled()
        await self._dispatcher.run()
        while monitor and await monitor.release_unbilled_cost():
            await self._dispatcher.run()

    def _check_pilot(self) -> None:
        pilot_cost = self._budget.run_spent
        if self._stop.requested.is_set() or not pilot_cost or self._budget.available < pilot_cost:
            return
        with open_read_only(self._workspace) as db:
            dialogue_cost = ledger.get_answered_dialogue_cost(db) - self._initial_dialogue_cost
            kept_tokens = statistics.count_paid_tokens(db) - self._initial_tokens
            relative_yield = estimate_relative_yield(vocabulary.get_wordlist(db))
            oov_counts = vocabulary.count_oov_words(db, REPORTED_OOV_WORD_COUNT, [ledger.API_SOURCE])
        if dialogue_cost > 0:
            tokens_per_usd = kept_tokens * NANODOLLARS_PER_USD / dialogue_cost
            log.info(
                "Pilot: %s spent, %s kept dialogue tokens per dollar.", format_usd(pilot_cost), f"{tokens_per_usd:,.0f}"
            )
            message = stop_conditions.check_yield(tokens_per_usd, self._dispatcher.latest_price, relative_yield)
            if message and self._processor.last_unusable:
                message += f"\n{stop_conditions.format_response_example(self._processor.last_unusable)}"
            if not self._order.keep_going:
                self._stop.fail_if_error(message)
        oov_summary = ", ".join(f"{word} ({count})" for word, count, _ in oov_counts)
        log.info("Most frequent out-of-vocabulary words: %s.", oov_summary or "none")

    async def _record_balance(self, monitor: BalanceMonitor) -> None:
        if not self._stop.is_interrupted:
            await monitor.poll()
        if monitor.has_drifted:
            await monitor.wait_until_settled()
        monitor.record_excess()
        self._writer.flush()
        if monitor.is_reconciled and (self._budget.confirmed >= balance.MIN_VISIBLE_COST or monitor.has_drifted):
            with open_transaction(self._workspace, defer_checkpoint=True) as db:
                ledger.mark_reconciled(db)

    def _compute_progress(self) -> Progress:
        run_budget = self._budget.budget - self._budget.initial_spent
        budget_fraction = self._budget.run_spent / run_budget if run_budget > 0 else 0
        request_fraction = self._dispatcher.response_count / max(self._max_responses, 1)
        fraction = min(1.0, max(budget_fraction, request_fraction))
        elapsed_seconds = time.monotonic() - self._started_at
        return Progress(
            spent_usd=self._budget.spent / NANODOLLARS_PER_USD,
            kept=self._processor.kept_count,
            rejected=self._processor.rejected_count,
            in_flight=self._dispatcher.in_flight_count,
            done=fraction,
            seconds_left=elapsed_seconds * (1 - fraction) / fraction if fraction else None,
        )
