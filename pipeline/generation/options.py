"""The options of `generate`, and the progress that it reports."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pipeline.errors import PipelineError
from pipeline.generation.endpoint import Endpoint
lazy from pipeline.store.ledger import NANODOLLARS_PER_USD

DEFAULT_TIMEOUT_SECONDS = 900.0  # DeepSeek may queue a request for ten minutes
MAX_TIMEOUT_SECONDS = 3600.0
DEFAULT_CONCURRENCY = 256
DEFAULT_FREE_CONCURRENCY = 4


@dataclass(frozen=True)
class Order:
    """`budget` (USD) and `requests` (answered requests) are cumulative limits for the workspace, across all runs."""

    budget: float | None = None
    requests: int | None = None
    endpoint: Endpoint = field(default_factory=Endpoint)
    only: Literal["templates", "dialogues"] | None = None
    now: bool = False  # allow peak pricing
    keep_going: bool = False  # continue after a low pilot yield or unusable responses
    concurrency: int | None = None  # maximum requests in flight
    timeout: float = DEFAULT_TIMEOUT_SECONDS  # per request
    prompts: Path | None = None
    scenes: Path | None = None
    backup: Path | None = None  # a directory that receives a copy of all requests and responses
    prompt_style: Literal["batch", "single"] | None = None  # default: "single" for a self-hosted server
    check_balance: bool = True  # compare the ledger with the DeepSeek account balance

    def __post_init__(self) -> None:
        if self.budget is not None and not (math.isfinite(self.budget) and self.budget >= 0):
            raise PipelineError(f"--budget must be a non-negative amount in USD, got {self.budget}.")
        if any(count is not None and count < 1 for count in (self.requests, self.concurrency)):
            raise PipelineError("--requests and --concurrency must be at least 1.")
        if not 0 < self.timeout <= MAX_TIMEOUT_SECONDS:
            raise PipelineError(f"--timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS:g} seconds.")
        if self.only not in (None, "templates", "dialogues"):
            raise PipelineError(f"--only must be templates or dialogues, got {self.only!r}.")
        if self.prompt_style not in (None, "batch", "single"):
            raise PipelineError(f"--prompt-style must be batch or single, got {self.prompt_style!r}.")
        self._validate_limits()

    def _validate_limits(self) -> None:
        server = f"Model {self.endpoint.model!r} at {self.endpoint.host}"
        if self.endpoint.is_self_hosted and self.budget is not None:
            raise PipelineError(
                f"{server} has no known price, so --budget cannot be enforced.\n"
                "If it is a proxy to a paid API, pass --price IN,CACHED,OUT. If it is free, use --requests N instead."
            )
        if self.is_free and self.requests is None:
            raise PipelineError(f"{server} is assumed to be free. Pass --requests N as the limit, or its real --price.")
        if not self.is_free and self.budget is None:
            raise PipelineError("Pass the spending limit in USD, such as --budget 10. Or use --starter, which is free.")

    @property
    def is_free(self) -> bool:
        return self.endpoint.get_price_schedule().is_free

    @property
    def budget_nanodollars(self) -> int:
        return int(Decimal(str(self.budget or 0)) * NANODOLLARS_PER_USD)

    @property
    def max_concurrency(self) -> int:
        return self.concurrency or (DEFAULT_FREE_CONCURRENCY if self.is_free else DEFAULT_CONCURRENCY)

    @property
    def uses_single_prompts(self) -> bool:
        if self.prompt_style is None:
            return self.endpoint.is_self_hosted
        return self.prompt_style == "single"


@dataclass(frozen=True)
class Progress:
    spent_usd: float
    kept: int  # dialogues and templates
    rejected: int
    in_flight: int
    done: float  # the completed fraction of this run, from 0 to 1
    seconds_left: float | None
