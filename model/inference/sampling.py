"""Sampling settings, and the step from logits to the next token."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model.errors import ModelError

GREEDY_TEMPERATURE = 1e-5  # below this, decoding takes the argmax
MAX_BEST_OF = 64


@dataclass(frozen=True)
class Sampling:
    """Temperature 0 is greedy decoding. `top_k` 0 and `top_p` 1 exclude no token.

    With a `seed`, the same prompt gives the same text. `repeat_penalty` is subtracted from the logit of each token
    that the text already has. A chat reply is the most probable of `best_of`
    samples. Greedy decoding ignores both.
    """

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.9
    seed: int | None = None
    repeat_penalty: float = 0.0
    best_of: int = 32

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ModelError(f"temperature must be 0 or more, not {self.temperature}.")
        if self.top_k < 0:
            raise ModelError(f"top_k must be 0 (no limit) or more, not {self.top_k}.")
        if not 0 <= self.top_p <= 1:
            raise ModelError(f"top_p must be from 0 to 1, not {self.top_p}.")
        if not 1 <= self.best_of <= MAX_BEST_OF:
            raise ModelError(f"best_of must be from 1 to {MAX_BEST_OF}, not {self.best_of}.")

    @property
    def is_greedy(self) -> bool:
        return self.temperature < GREEDY_TEMPERATURE or self.top_k == 1

    def with_overrides(self, **settings: Any) -> Sampling:
        """A copy with those of `settings` that are not None."""
        return replace(self, **{name: value for name, value in settings.items() if value is not None})

    def apply_repetition_penalty(self, logits: NDArray[np.float32], generated_ids: list[int]) -> NDArray[np.float32]:
        if self.is_greedy or not self.repeat_penalty:
            return logits
        logits = logits.copy()
        logits[generated_ids] -= self.repeat_penalty  # once for each token, however often it occurs
        return logits

    def compute_probabilities(self, logits: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The token ids that can be sampled, the most probable first, and their probabilities."""
        if self.is_greedy:
            return np.array([logits.argmax()]), np.ones(1)
        top_k = min(self.top_k or len(logits), len(logits))
        token_ids = np.argpartition(logits, -top_k)[-top_k:]
        token_ids = token_ids[np.argsort(-logits[token_ids])]
        weights = np.exp((logits[token_ids] - logits[token_ids[0]]).astype(np.float64) / self.temperature)
        cumulative_weights = weights.cumsum()
        nucleus_size = int(np.searchsorted(cumulative_weights, self.top_p * cumulative_weights[-1])) + 1
        return token_ids[:nucleus_size], weights[:nucleus_size] / cumulative_weights[nucleus_size - 1]

    def iter_candidate_tokens(self, logits: NDArray[np.float32], rng: np.random.Generator) -> Iterator[int]:
        """Every token id in the order to try: samples without replacement, then the excluded ids by logit.

        The first one that a constraint accepts is an unbiased sample of those that it would accept. That is nearly
        always the first of all, so a constraint need not check the whole vocabulary.
        """
        token_ids, probabilities = self.compute_probabilities(logits)
        yield from token_ids[np.argsort(-probabilities / rng.exponential(size=len(probabilities)))].tolist()
        ranked_ids = np.argsort(-logits)
        yield from ranked_ids[~np.isin(ranked_ids, token_ids)].tolist()
