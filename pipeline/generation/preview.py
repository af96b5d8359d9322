"""`generate --dry-run`: estimates for an `Order`. It sends nothing and writes nothing."""

import math
import time
from dataclasses import dataclass

from pipeline.generation.budget import MAX_IN_FLIGHT_BUDGET_FRACTION, MIN_IN_FLIGHT_REQUESTS
from pipeline.generation.concurrency import INITIAL_CONCURRENCY
from pipeline.generation.options import Order
from pipeline.generation.pricing import Price
from pipeline.generation.scheduler import OUTPUT_FRACTIONS, RequestScheduler
from pipeline.generation.stop_conditions import KEPT_TOKENS_PER_OUTPUT_TOKEN, estimate_yield
from pipeline.generation.yield_estimate import estimate_relative_yield
from pipeline.store import ledger, vocabulary
from pipeline.store.connection import open_read_only
from pipeline.workspace import Workspace

OUTPUT_TOKENS_PER_SECOND = 70  # per request; an assumption
OUTPUT_COST_FRACTION = 0.88
LOW_CONCURRENCY_ROUNDS = 15  # the warmup, the pilot, the price check and the end of the budget


@dataclass(frozen=True)
class Preview:
    """The field names are keys of `--json`."""

    to_spend_usd: float
    price: Price
    starts_in_seconds: float
    shares: dict[str, float]
    requests: int
    tokens_per_usd: float | None
    dialogue_tokens: int
    minutes: float
    system_prompt: str
    user_prompt: str


def preview(workspace: Workspace, order: Order) -> Preview:
    """The first prompt, and estimates of the cost, yield and duration."""
    with open_read_only(workspace) as db:
        spend = ledger.get_spend(db)
        request_id = ledger.get_next_request_id(db)
        relative_yield = estimate_relative_yield(vocabulary.get_wordlist(db))
        scheduler = RequestScheduler(db, order)
    request = next(scheduler.iter_candidate_requests(request_id, allow_new_text=True, draining=False))

    schedule = order.endpoint.get_price_schedule()
    now = time.time()
    start = now if order.now else schedule.find_off_peak_start(now, order.timeout)
    price = schedule.get_max_price(start, start + order.timeout)
    output_cost = price.compute_cost(output_tokens=request.expected_tokens)
    request_cost = output_cost / OUTPUT_COST_FRACTION or price.compute_max_cost(len(request.user), 0)

    request_count = (order.requests or math.inf) - spend.response_count
    concurrency: float = min(order.max_concurrency, INITIAL_CONCURRENCY)
    if request_cost:
        request_count = min(request_count, (order.budget_nanodollars - spend.generation_cost) / request_cost)
        reservation = price.compute_max_cost(len(request.user), request.max_tokens)
        affordable_concurrency = MAX_IN_FLIGHT_BUDGET_FRACTION * order.budget_nanodollars / reservation
        concurrency = min(concurrency, max(MIN_IN_FLIGHT_REQUESTS, affordable_concurrency))
    request_count = max(0, request_count)
    round_count = min(request_count, request_count / concurrency + LOW_CONCURRENCY_ROUNDS)
    dialogue_output = request_count * request.expected_tokens * OUTPUT_FRACTIONS[order.only].get("dialogues", 0)
    return Preview(
        to_spend_usd=request_count * request_cost / ledger.NANODOLLARS_PER_USD,
        price=price,
        starts_in_seconds=start - now,
        shares=OUTPUT_FRACTIONS[order.only],
        requests=math.ceil(request_count),
        tokens_per_usd=estimate_yield(price, relative_yield),
        dialogue_tokens=round(dialogue_output / OUTPUT_COST_FRACTION * KEPT_TOKENS_PER_OUTPUT_TOKEN * relative_yield),
        minutes=round_count * request.expected_tokens / OUTPUT_TOKENS_PER_SECOND / 60,
        system_prompt=request.system,
        user_prompt=request.user,
    )
