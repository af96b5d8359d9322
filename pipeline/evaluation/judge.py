"""Labels replies through an LLM API, under a budget of its own in the workspace's ledger."""

import asyncio
import logging
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched, groupby
from string import Template

from pipeline.errors import PipelineError
from pipeline.evaluation.labels import Label, LabelItem, load_rubric, save_labels
from pipeline.generation.budget import BudgetTracker
from pipeline.generation.client import Client, Completion, Failure
from pipeline.generation.dispatcher import Dispatcher
from pipeline.generation.endpoint import Endpoint
from pipeline.generation.ledger_writer import LedgerWriter, recover_responses
from pipeline.generation.options import Order
from pipeline.generation.pricing import format_usd
from pipeline.generation.request_builder import Request
from pipeline.generation.runner import wait_interruptibly
from pipeline.generation.stop_conditions import StopSignal
from pipeline.store import ledger
from pipeline.store.connection import open_read_only
from pipeline.workspace import Workspace
from prompts.loader import PROMPTS_DIRECTORY

DEFAULT_BUDGET_USD = 0.25
BATCH_SIZE = 30  # replies per request
MAX_CONCURRENCY = 4
MAX_ATTEMPTS = 3  # per reply
MAX_CONSECUTIVE_UNUSABLE_RESPONSES = 3

_REASONING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_LABEL_LINE = re.compile(r"^[^\w\n]*(\d{1,3})[^\w\n]+([012])[^\w\n]*$", re.MULTILINE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judge:
    """`budget` is the cumulative limit in USD on the workspace's judge requests. It is separate from `generate`'s."""

    endpoint: Endpoint = field(default_factory=Endpoint)
    budget: float | None = None  # default: DEFAULT_BUDGET_USD, or no limit for a self-hosted server

    def __post_init__(self) -> None:
        if self.endpoint.is_self_hosted and self.budget is not None:
            raise PipelineError("This server has no known price, so --budget cannot be enforced. Pass its --price.")
        self.build_order()
        try:
            self.endpoint.get_api_key()
        except PipelineError as error:
            cause = str(error).partition("\n")[0]
            raise PipelineError(f"{cause}\n`pipeline eval --write-sheet FILE` needs no key.") from error

    def build_order(self) -> Order:
        """Validates the price and the budget."""
        is_free = self.endpoint.get_price_schedule().is_free
        return Order(
            budget=DEFAULT_BUDGET_USD if self.budget is None and not is_free else self.budget,
            requests=1
            if is_free
            else None,  # `Order` requires a limit; the workload, which is finite, sets the real one
            endpoint=self.endpoint,
            now=True,
            concurrency=MAX_CONCURRENCY,
        )


class JudgeWorkload:
    """Supplies batches of replies to the dispatcher, caches the labels, and retries the replies that got none."""

    is_idle = True

    def __init__(self, workspace: Workspace, items: Sequence[LabelItem], labeller: str, stop: StopSignal) -> None:
        self._workspace = workspace
        self._labeller = labeller
        self._stop = stop
        template = Template((PROMPTS_DIRECTORY / "ssa_judge.md").read_text(encoding="utf-8"))
        self._system_prompt = template.substitute(rubric=load_rubric())
        self._batches_in_flight: dict[int, tuple[LabelItem, ...]] = {}
        self._attempt_counts: Counter[LabelItem] = Counter()
        self._unusable_response_count = 0
        self.pending_batches = deque(batched(items, BATCH_SIZE, strict=False))
        self.labelled_count = 0

    def iter_candidate_requests(self, request_id: int, allow_new_text: bool, draining: bool) -> Iterator[Request]:
        if self.pending_batches:
            batch = self.pending_batches[0]
            yield Request(ledger.JUDGE_KIND, self._system_prompt, _format_batch(batch), len(batch), temperature=0)

    def build_probe_request(self, request_id: int) -> Request | None:
        return None

    def record_sent(self, request_id: int, request: Request) -> None:
        self._batches_in_flight[request_id] = self.pending_batches.popleft()

    def record_result(self, request_id: int, request: Request, result: Completion | Failure) -> None:
        batch = self._batches_in_flight.pop(request_id)
        if isinstance(result, Failure):  # the dispatcher stops after repeated failures
            self.pending_batches.append(batch)
            return
        labels = _parse_labels(result.content, batch)
        save_labels(self._workspace, labels, self._labeller)
        self.labelled_count += len(labels)
        self._unusable_response_count = 0 if labels else self._unusable_response_count + 1
        if self._unusable_response_count >= MAX_CONSECUTIVE_UNUSABLE_RESPONSES:
            self._stop.fail_if_error(
                f"The judge answered with no labels: {result.content[:200]!r}\nTry another --model."
            )
        self._attempt_counts.update(batch)
        if retries := tuple(item for item in batch if item not in labels and self._attempt_counts[item] < MAX_ATTEMPTS):
            self.pending_batches.append(retries)


def _format_batch(batch: Sequence[LabelItem]) -> str:
    lines = []
    for chat, numbered_items in groupby(enumerate(batch, 1), key=lambda pair: pair[1].format_chat()):
        lines += ["", f"Chat: {chat}"]
        lines += [f"{number}. {item.format_reply()}" for number, item in numbered_items]
    return "\n".join(lines).strip()


def _parse_labels(content: str, batch: Sequence[LabelItem]) -> dict[LabelItem, Label]:
    matches = _LABEL_LINE.findall(_REASONING.sub("", content))
    labels_by_number = {int(number): Label(int(label)) for number, label in matches}
    return {item: labels_by_number[number] for number, item in enumerate(batch, 1) if number in labels_by_number}


def judge_items(workspace: Workspace, items: Sequence[LabelItem], judge: Judge) -> int:
    """Cache the judge's labels of `items`, as far as its budget allows, and return their count."""
    if not items:
        return 0
    order = judge.build_order()
    stop = StopSignal()
    workload = JudgeWorkload(workspace, items, judge.endpoint.model, stop)
    with workspace.acquire_job_lock("generate"):  # the ledger has one writer at a time
        recover_responses(workspace)
        with open_read_only(workspace) as db:
            spent = ledger.get_spend(db).judge_cost
        budget = BudgetTracker(0) if order.is_free else BudgetTracker(order.budget_nanodollars, spent)
        client = Client(order.endpoint, order.timeout)
        writer = LedgerWriter(workspace)
        dispatcher = Dispatcher(order=order, workload=workload, client=client, budget=budget, writer=writer, stop=stop)
        # In a worker thread, KeyboardInterrupt cannot interrupt a write, and a notebook's event loop does not conflict.
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(asyncio.run, _dispatch(dispatcher, client))
            wait_interruptibly(future, stop)
        future.result()
    log.info(
        "The judge labelled %d of %d replies for %s.", workload.labelled_count, len(items), format_usd(budget.run_spent)
    )
    if stop.is_interrupted:
        raise KeyboardInterrupt
    if stop.error:
        raise stop.error
    if workload.pending_batches:
        message = "The judge stopped: %s of its cumulative --budget %s is spent. Raise --budget to label the rest."
        log.warning(message, format_usd(budget.spent), format_usd(budget.budget))
    return workload.labelled_count


async def _dispatch(dispatcher: Dispatcher, client: Client) -> None:
    try:
        await dispatcher.run()
    finally:
        await dispatcher.drain()
        await client.close()
