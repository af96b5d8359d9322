"""Budget accounting: a request is sent only after its maximum cost is reserved. All amounts are nanodollars."""

import logging
import math
from collections import Counter
from typing import NamedTuple

from pipeline.generation.client import MIN_CHARACTERS_PER_TOKEN, Completion, Failure
from pipeline.generation.pricing import Price, format_usd
from pipeline.generation.request_builder import Request
from pipeline.store.ledger import NANODOLLARS_PER_USD, Response

MAX_CHAT_TEMPLATE_TOKENS = 64
OUTPUT_TOKEN_TOLERANCE = 4  # some servers count end-of-turn tokens beyond max_tokens
OVERRUN_MARGIN = 1.25  # after a cost above its reservation, reserve at least this multiple of that cost
# These three limit the overspend if a server bills more than was reserved. docs/generation.md states the bound.
MAX_IN_FLIGHT_BUDGET_FRACTION = 0.2
MAX_IN_FLIGHT_REMAINING_FRACTION = 0.5
MIN_IN_FLIGHT_REQUESTS = 2

log = logging.getLogger(__name__)


class _FailedCharge(NamedTuple):
    """The reservation of a failed request that may have been billed."""

    kind: str
    amount: int
    confirmed_before: int  # `BudgetTracker.confirmed` at the time of the failure


class BudgetTracker:
    """`spent` starts at the amount that already counts toward `budget`."""

    def __init__(self, budget: int, spent: int = 0) -> None:
        self.budget = budget
        self.spent = spent
        self.initial_spent = spent
        self.confirmed = 0  # this run's costs that usage data confirms
        self._reservations: dict[int, int] = {}
        self._failed_charges: list[_FailedCharge] = []
        self._system_prompt_tokens: dict[str, int] = {}
        self._min_reservation = 0

    @property
    def reserved(self) -> int:
        return sum(self._reservations.values())

    @property
    def remaining(self) -> int:
        return self.budget - self.spent

    @property
    def available(self) -> int:
        return self.remaining - self.reserved

    @property
    def run_spent(self) -> int:
        return self.spent - self.initial_spent

    def estimate_max_cost(self, request: Request, max_tokens: int, price: Price) -> int:
        """An upper bound: a token is at least one byte, and earlier usage data bounds the system prompt."""
        system_tokens = self._system_prompt_tokens.get(request.system) or len(request.system.encode())
        prompt_tokens = system_tokens + len(request.user.encode()) + MAX_CHAT_TEMPLATE_TOKENS
        max_cost = price.compute_max_cost(prompt_tokens, max_tokens + OUTPUT_TOKEN_TOLERANCE)
        return max(max_cost, self._min_reservation)

    def is_within_in_flight_limit(self, amount: int) -> bool:
        limit = min(MAX_IN_FLIGHT_BUDGET_FRACTION * self.budget, MAX_IN_FLIGHT_REMAINING_FRACTION * self.remaining)
        return len(self._reservations) < MIN_IN_FLIGHT_REQUESTS or self.reserved + amount <= limit

    def reserve(self, request_id: int, amount: int) -> None:
        self._reservations[request_id] = amount

    def settle(self, request_id: int, request: Request, result: Completion | Failure, price: Price) -> Response:
        """Replace a reservation with the actual cost. Without usage data, the whole reservation counts as spent."""
        reserved = self._reservations.pop(request_id)
        if isinstance(result, Failure):
            cost = reserved if result.possibly_billed else 0
            response = Response(request_id, cost, output_cost=0, content=None, finish_reason=result.message)
            if cost:
                self._failed_charges.append(_FailedCharge(request.kind, cost, self.confirmed))
        else:
            response = _price_completion(request_id, result, price, reserved)
            if result.usage:
                self.confirmed += response.cost
                previous_bound = self._system_prompt_tokens.get(request.system, result.usage.prompt_tokens)
                self._system_prompt_tokens[request.system] = min(previous_bound, result.usage.prompt_tokens)
        if response.cost > reserved:
            self._raise_min_reservation(response.cost, reserved)
        self.spent += response.cost
        return response

    def get_failed_cost(self, confirmed_since: int) -> int:
        """The cost of the failed requests that were followed by at least `confirmed_since` of confirmed costs."""
        return sum(charge.amount for charge in self._select_failed_charges(confirmed_since))

    def release_failed_cost(self, amount: int, confirmed_since: int) -> Counter[str]:
        """Refund `amount` of `get_failed_cost`, and treat the rest as billed. Returns the refund by request kind."""
        refunds: Counter[str] = Counter()
        charges = self._select_failed_charges(confirmed_since)
        for charge in charges:
            refunds[charge.kind] += min(charge.amount, amount - refunds.total())
        del self._failed_charges[: len(charges)]
        self.spent -= refunds.total()
        return +refunds

    def _select_failed_charges(self, confirmed_since: int) -> list[_FailedCharge]:
        return [
            charge for charge in self._failed_charges if self.confirmed - charge.confirmed_before >= confirmed_since
        ]

    def _raise_min_reservation(self, cost: int, reserved: int) -> None:
        if not self._min_reservation:
            message = "A request cost %s, more than its reservation of %s. Later reservations are larger."
            log.warning(message, format_usd(cost), format_usd(reserved))
        self._min_reservation = max(self._min_reservation, math.ceil(cost * OVERRUN_MARGIN))


def _price_completion(request_id: int, completion: Completion, price: Price, reserved: int) -> Response:
    text_cost = price.compute_cost(output_tokens=len(completion.content) // MIN_CHARACTERS_PER_TOKEN)
    response = Response(
        request_id=request_id,
        cost=max(reserved, text_cost),
        output_cost=0,
        content=completion.content,
        finish_reason=completion.finish_reason,
        model=completion.model,
        system_fingerprint=completion.system_fingerprint,
    )
    usage = completion.usage
    if usage is None:
        return response
    token_cost = price.compute_cost(usage.prompt_tokens - usage.cached_tokens, usage.cached_tokens, usage.output_tokens)
    reported_cost = math.ceil((usage.cost or 0) * NANODOLLARS_PER_USD)
    return response._replace(
        cost=max(token_cost, reported_cost),
        output_cost=price.compute_cost(output_tokens=usage.output_tokens),
        input_tokens=usage.prompt_tokens,
        cached_tokens=usage.cached_tokens,
        output_tokens=usage.output_tokens,
    )
