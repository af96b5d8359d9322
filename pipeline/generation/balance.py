"""Reconciles the ledger with the account balance, which is rounded to cents and shows charges late.

All amounts are nanodollars.
"""

import asyncio
import logging
import time

from pipeline.generation.budget import BudgetTracker
from pipeline.generation.client import Client
from pipeline.generation.ledger_writer import LedgerWriter
from pipeline.generation.pricing import format_usd
from pipeline.generation.stop_conditions import StopSignal
from pipeline.store.ledger import NANODOLLARS_PER_USD

CENT = NANODOLLARS_PER_USD // 100
MIN_VISIBLE_COST = 3 * CENT  # a smaller change cannot be distinguished from rounding
TYPICAL_LAG_SECONDS = 150.0  # DeepSeek's balance usually shows a charge within 145 seconds
MAX_LAG_SECONDS = 1800.0  # from sending: up to 10 minutes in the queue, generation, and up to 12 minutes of lag
MIN_STABLE_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 5.0
POLL_BUDGET_FRACTION = 0.02  # also poll whenever this fraction of the budget has been spent
TICK_SECONDS = 0.05
DRIFT_TOLERANCE_FRACTION = 0.1
MIN_RELEASE_BUDGET_FRACTION = 0.01  # a smaller refund is not worth waiting for
ADJUSTMENT_KIND = "balance adjustment"

log = logging.getLogger(__name__)


class BalanceMonitor:
    """`carryover` is the cost of earlier runs that `initial_balance` may not include yet."""

    def __init__(
        self,
        *,
        client: Client,
        budget: BudgetTracker,
        writer: LedgerWriter,
        stop: StopSignal,
        initial_balance: int,
        carryover: int,
    ) -> None:
        self._client = client
        self._budget = budget
        self._writer = writer
        self._stop = stop
        self._carryover = carryover
        self._balance = initial_balance
        self._poll_lock = asyncio.Lock()
        self._decrease = 0  # since the start of the run
        self._excess = 0  # the part of the decrease that the ledger does not format_error; included in `budget.spent`
        self._was_credited = False  # a top-up can hide charges
        self._changed_at = time.monotonic()
        # The first change takes at least the server's lag, so a longer period without one means no charge is pending.
        self._max_change_interval = MIN_STABLE_SECONDS
        self.has_drifted = False

    @property
    def is_reconciled(self) -> bool:
        """Whether the balance has decreased by the whole cost of this run."""
        return self._decrease >= self._budget.run_spent + self._budget.reserved - CENT

    async def run(self) -> None:
        """Poll until cancelled."""
        while True:
            deadline = time.monotonic() + POLL_INTERVAL_SECONDS
            spend_threshold = self._budget.spent + POLL_BUDGET_FRACTION * self._budget.budget
            while time.monotonic() < deadline and self._budget.spent <= spend_threshold:
                await asyncio.sleep(TICK_SECONDS)
            await self.poll()

    async def poll(self) -> bool:
        """Count any unexplained decrease as spent, and stop if it is large. Returns whether the balance was read."""
        async with self._poll_lock:
            balance = await self._client.fetch_balance()
        if balance is None:
            return False
        if balance != self._balance:
            now = time.monotonic()
            self._max_change_interval = max(self._max_change_interval, now - self._changed_at)
            self._changed_at = now
        self._was_credited |= balance > self._balance
        self._decrease += max(0, self._balance - balance)
        self._balance = balance
        max_expected = self._budget.run_spent + self._budget.reserved + self._carryover
        new_excess = self._decrease - max_expected
        if new_excess > (0 if self.has_drifted else CENT):
            self._excess += new_excess
            self._budget.spent += new_excess
        self._stop.fail_if_error(self._check_balance_drift())
        return True

    async def wait_until_settled(self, *, require_exact_match: bool = False) -> bool:
        """Wait until the balance includes all confirmed costs and is stable. Returns whether that happened.

        With `require_exact_match`, a larger decrease is accepted only after the typical lag: it could consist of
        billed failures, with later charges still missing.
        """
        started_at = time.monotonic()
        has_announced = False
        while not self._is_interrupted():
            is_current = await self.poll()
            now = time.monotonic()
            surplus = self._decrease - self._budget.confirmed
            is_complete = is_current and surplus >= -CENT
            is_stable = now - max(started_at, self._changed_at) >= self._max_change_interval
            if is_complete and is_stable and (surplus <= CENT or not require_exact_match):
                return True
            if now - started_at >= TYPICAL_LAG_SECONDS:
                return is_complete
            if not has_announced and now - started_at > POLL_INTERVAL_SECONDS:
                has_announced = True
                log.info("Waiting up to %.0f seconds for the account balance to show the charges.", TYPICAL_LAG_SECONDS)
            await asyncio.sleep(min(POLL_INTERVAL_SECONDS, max(MIN_STABLE_SECONDS, now - started_at) / 4))
        return False

    async def release_unbilled_cost(self) -> bool:
        """Refund the reservations of failed requests that the balance shows were not billed. Returns whether it did.

        An unchanged balance proves nothing, so a failure qualifies only once later charges have appeared.
        """
        if self._compute_unbilled_cost() <= MIN_RELEASE_BUDGET_FRACTION * self._budget.budget:
            return False
        if not await self.wait_until_settled(require_exact_match=True):
            return False
        amount = self._compute_unbilled_cost()
        if amount <= 0:
            return False
        for kind, refund in self._budget.release_failed_cost(amount, confirmed_since=MIN_VISIBLE_COST).items():
            self._writer.add_adjustment(kind, -refund, "failed requests were not billed")
        log.info("Released %s that was reserved for failed requests and not billed.", format_usd(amount))
        return True

    def record_excess(self) -> None:
        """Add the unexplained decrease to the ledger, so that the next run does not spend it again."""
        if self._excess:
            self._writer.add_adjustment(ADJUSTMENT_KIND, self._excess, "the balance decreased by more than the ledger")

    def _compute_unbilled_cost(self) -> int:
        if self._was_credited:
            return 0
        possibly_billed = max(0, self._decrease - self._budget.confirmed) + CENT
        return self._budget.get_failed_cost(confirmed_since=MIN_VISIBLE_COST) - possibly_billed

    def _is_interrupted(self) -> bool:
        # After a drift stop, the wait continues in order to record the whole difference.
        return self._stop.is_interrupted or (self._stop.requested.is_set() and not self.has_drifted)

    def _check_balance_drift(self) -> str | None:
        ledger_cost = self._budget.run_spent - self._excess
        if self._excess <= 2 * CENT + DRIFT_TOLERANCE_FRACTION * ledger_cost:
            return None
        self.has_drifted = True
        return (
            f"Stopped: the account balance fell by {format_usd(self._decrease)}, but the requests should have cost "
            f"{format_usd(ledger_cost)}. The difference counts toward --budget.\n"
            "If prices have changed, pass --price. If another program uses the account, pass --no-balance-check."
        )
