"""Token prices by time of day. Every assumption about DeepSeek's prices is in this module."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Self

from pipeline.errors import PipelineError
lazy from pipeline.store.ledger import NANODOLLARS_PER_USD

PEAK_HOURS_UTC = {1, 2, 3, 6, 7, 8, 9}  # Monday to Friday
SECONDS_PER_HOUR = 3600
USD_PER_CURRENCY_UNIT = {"USD": 1.0, "CNY": 0.14}  # converts an account balance


@dataclass(frozen=True)
class Price:
    """USD per million tokens."""

    input: Decimal
    cached: Decimal
    output: Decimal

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            values = [Decimal(part.strip().lstrip("$")) for part in text.split(",")]
        except InvalidOperation:
            values = []
        if len(values) != 3 or not all(value.is_finite() and value >= 0 for value in values):
            raise PipelineError(
                f"Invalid --price {text!r}. Expected IN,CACHED,OUT in USD per million tokens, such as 0.15,0.003,0.6."
            )
        return cls(*values)

    def compute_cost(self, uncached_tokens: int = 0, cached_tokens: int = 0, output_tokens: int = 0) -> int:
        """Nanodollars, rounded up."""
        microdollars = uncached_tokens * self.input + cached_tokens * self.cached + output_tokens * self.output
        return math.ceil(microdollars * 1000)

    def compute_max_cost(self, prompt_tokens: int, output_tokens: int) -> int:
        """The cost in nanodollars at the least favorable cache hit rate."""
        return max(
            self.compute_cost(uncached_tokens=prompt_tokens, output_tokens=output_tokens),
            self.compute_cost(cached_tokens=prompt_tokens, output_tokens=output_tokens),
        )


@dataclass(frozen=True)
class PriceSchedule:
    off_peak: Price
    peak: Price

    @classmethod
    def parse_flat(cls, text: str) -> Self:
        price = Price.parse(text)
        return cls(off_peak=price, peak=price)

    @property
    def is_free(self) -> bool:
        return self.peak.compute_max_cost(1, 1) == 0

    def get_max_price(self, start: float, end: float) -> Price:
        """The highest price between two timestamps: DeepSeek does not document which one prices a request."""
        hours = range(int(start // SECONDS_PER_HOUR), int(end // SECONDS_PER_HOUR) + 1)
        hour_starts = (datetime.fromtimestamp(hour * SECONDS_PER_HOUR, UTC) for hour in hours)
        is_peak = any(hour_start.weekday() < 5 and hour_start.hour in PEAK_HOURS_UTC for hour_start in hour_starts)
        return self.peak if is_peak else self.off_peak

    def find_off_peak_start(self, earliest: float, duration: float) -> float:
        """The first timestamp from `earliest` at which a request of `duration` seconds is entirely off-peak."""
        start = earliest
        while self.get_max_price(start, start + duration) != self.off_peak:
            start = (start // SECONDS_PER_HOUR + 1) * SECONDS_PER_HOUR
        return start


FREE_SCHEDULE = PriceSchedule.parse_flat("0,0,0")
DEEPSEEK_SCHEDULES = {
    "deepseek-flash": PriceSchedule(Price.parse("0.15,0.003,0.60"), Price.parse("0.30,0.006,1.20")),
    "deepseek-v4-pro": PriceSchedule(Price.parse("0.66,0.022,1.98"), Price.parse("1.32,0.044,3.96")),
}


def format_usd(nanodollars: int) -> str:
    return f"${nanodollars / NANODOLLARS_PER_USD:.4f}"
