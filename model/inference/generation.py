"""The decode loop: streams one hypothesis, or samples several and returns the best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile

import numpy as np

from model.errors import ModelError
from model.inference.engine import Floats, InferenceEngine, SequenceInput
from model.inference.hypothesis import DecodingRequest, FinishReason, Hypothesis

MAX_BATCH_HYPOTHESES = 64  # in one step of `finish_all`; each has a KV cache


class Generation:
    """Iterate over it for the text. Each step computes one token and yields the text that is now final, perhaps "".

    A reply with `best_of` above 1 yields its text at the last step. All state is in this object, so steps of several
    generations can interleave. `finish_reason` becomes "stop" at `<eos>`, or "length" after `max_tokens`.

    Samples for which `is_undesirable` holds rank last. `postprocess` rewrites each piece of text.
    """

    def __init__(
        self,
        engine: InferenceEngine,
        request: DecodingRequest,
        *,
        is_undesirable: Callable[[str], bool] = lambda text: False,
        postprocess: Callable[[str], str] = str,
        is_prompt_truncated: bool = False,
    ) -> None:
        if request.max_tokens < 1:
            raise ModelError(f"max_tokens must be 1 or more, not {request.max_tokens}.")
        self.prompt = tuple(request.prompt[-engine.config.context :])
        self.is_prompt_truncated = is_prompt_truncated or len(self.prompt) < len(request.prompt)
        self.tokens: list[int] = []  # without the closing <eos>
        self.text = ""
        self.finish_reason: FinishReason | None = None
        self._engine = engine
        self._is_undesirable = is_undesirable
        self._postprocess = postprocess
        self._emitted_length = 0
        self._is_prefilled = False
        sampling = request.sampling
        sample_count = sampling.best_of if request.is_reply and not sampling.is_greedy else 1
        rng = np.random.default_rng(None if sampling.seed is None else [sampling.seed % 2**64, *self.prompt])
        request = replace(request, prompt=self.prompt)
        self.hypotheses = [Hypothesis(request, engine.config, rng) for _ in range(sample_count)]

    def force_text(self, text: str, tokens: list[int]) -> None:
        """Yield `text` without running the network."""
        del self.hypotheses[1:]
        self.hypotheses[0].text = text
        self.hypotheses[0].tokens = tokens
        self.hypotheses[0].finish_reason = "stop"

    @property
    def prompt_tokens(self) -> int:
        return len(self.prompt)

    @property
    def completion_tokens(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        if self.finish_reason:
            raise StopIteration
        return _decode_one_token([self])[0]

    def finish(self) -> str:
        """Run to the end, and return the whole text."""
        finish_all([self])
        return self.text

    def _get_running_hypotheses(self) -> list[Hypothesis]:
        return [hypothesis for hypothesis in self.hypotheses if not hypothesis.finish_reason]

    def _prepare_inputs(self) -> list[SequenceInput]:
        running = self._get_running_hypotheses()
        return [hypothesis.prepare_input() for hypothesis in (running if self._is_prefilled else running[:1])]

    def _append_tokens(self, logit_rows: Iterator[Floats]) -> None:
        """Consumes one row for each input that `_prepare_inputs` returned."""
        running = self._get_running_hypotheses()
        if running and not self._is_prefilled:
            self._is_prefilled = True
            for hypothesis in running[1:]:
                hypothesis.copy_prefill(running[0])
            logit_rows = iter([next(logit_rows)] * len(running))
        for hypothesis in running:
            hypothesis.append_token(next(logit_rows))

    def _emit_text(self) -> str:
        if len(self.hypotheses) == 1:
            best = self.hypotheses[0]
        elif self._get_running_hypotheses():
            return ""
        else:
            best = max(self.hypotheses, key=self._rank_hypothesis)
        piece = self._postprocess(best.text[self._emitted_length :])
        self._emitted_length = len(best.text)
        self.text += piece
        self.tokens = best.tokens
        self.finish_reason = best.finish_reason
        return piece

    def _rank_hypothesis(self, hypothesis: Hypothesis) -> tuple[bool, bool, float]:
        is_complete = hypothesis.finish_reason == "stop"
        return is_complete, not self._is_undesirable(hypothesis.text), hypothesis.log_probability


def finish_all(generations: Sequence[Generation]) -> None:
    """Run generations of one model to their ends, in batches, which is several times faster than one by one."""
    while running := [generation for generation in generations if not generation.finish_reason]:
        batch_sizes = accumulate(len(generation.hypotheses) for generation in running)
        batch_length = len(list(takewhile(lambda size: size <= MAX_BATCH_HYPOTHESES, batch_sizes)))
        _decode_one_token(running[: max(batch_length, 1)])


def _decode_one_token(generations: Sequence[Generation]) -> list[str]:
    engine = generations[0]._engine
    if inputs := [sequence for generation in generations for sequence in generation._prepare_inputs()]:
        last_states = np.stack([hidden_states[-1] for hidden_states in engine.forward(inputs)])
        logit_rows = iter(engine.compute_logits(last_states))
        for generation in generations:
            generation._append_tokens(logit_rows)
    return [generation._emit_text() for generation in generations]
