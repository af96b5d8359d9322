"""One sampled token sequence: its KV cache, its log-probability, and its incrementally decoded text."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from model.config import Config
from model.inference.constraints import VocabularyConstraint, find_last_word_start
from model.inference.engine import Floats, KVCache, SequenceInput
from model.inference.sampling import Sampling
from model.tokenizer import Tokenizer

type FinishReason = Literal["stop", "length"]

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a terminal would act on these
_WORD_BYTE = re.compile(rb"[\w'\x80-\xff]")
_WHITESPACE = re.compile(r"\s+")


@dataclass(frozen=True, kw_only=True)
class DecodingRequest:
    """What all hypotheses of one generation share. With `is_reply`, the text is one line and is not empty."""

    tokenizer: Tokenizer
    prompt: Sequence[int]
    sampling: Sampling
    max_tokens: int
    constraint: VocabularyConstraint | None = None
    is_reply: bool = False


class Hypothesis:
    """`text` holds only what is final: never part of a character and, under a constraint, never part of a word."""

    def __init__(self, request: DecodingRequest, config: Config, rng: np.random.Generator) -> None:
        self.tokens: list[int] = []  # without the closing <eos>
        self.text = ""
        self.finish_reason: FinishReason | None = None
        self.log_probability = 0.0  # of the tokens and <eos>, under the network's own distribution
        self._request = request
        self._config = config
        self._rng = rng
        self._cache: KVCache | None = None
        self._cached_length = 0
        self._utf8_decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        # A continuation may extend the prompt's last word, so the constraint has to see that word.
        prompt_ids = () if request.is_reply else request.prompt
        prompt_bytes = b"".join(request.tokenizer.token_bytes[token] for token in prompt_ids)
        self._bytes = prompt_bytes[find_last_word_start(prompt_bytes) :]
        self._emitted_length = len(self._bytes)
        self._pending_space = ""  # in a reply, a space is emitted only when text follows it

    def prepare_input(self) -> SequenceInput:
        """The tokens that the KV cache lacks."""
        context_length = self._config.context
        self._cache = self._cache or KVCache(self._config)
        if self._cached_length == 0:
            start, token_ids = 0, self._request.prompt
        elif self._cached_length < context_length:
            start, token_ids = self._cached_length, self.tokens[-1:]
        else:  # the context is full: prefill again from its second half
            start, token_ids = 0, [*self._request.prompt, *self.tokens[-context_length:]][-context_length // 2 :]
        self._cached_length = start + len(token_ids)
        return SequenceInput(self._cache, start, token_ids)

    def copy_prefill(self, source: Hypothesis) -> None:
        assert source._cache is not None
        self._cache = KVCache(self._config)
        self._cache.copy_prefix(source._cache, source._cached_length)
        self._cached_length = source._cached_length

    def append_token(self, logits: Floats) -> None:
        tokenizer, max_tokens = self._request.tokenizer, self._request.max_tokens
        logits = logits[: tokenizer.vocab_size]
        token = self._sample_token(logits)
        token_bytes = tokenizer.token_bytes[token]
        if len(self.tokens) == max_tokens:
            # This token is not part of the text. It only shows whether the pending word was complete.
            self._finish("length", is_last_word_complete=not _WORD_BYTE.match(token_bytes))
            return
        self.log_probability -= float(np.log(np.exp(logits.astype(np.float64) - logits[token]).sum()))
        if token == tokenizer.eos:
            self._finish("stop")
            return
        self.tokens.append(token)
        self._bytes += token_bytes
        final_length = find_last_word_start(self._bytes) if self._request.constraint else len(self._bytes)
        if len(self.tokens) == max_tokens and final_length == len(self._bytes):
            self._finish("length")
        else:
            self._emit_text(final_length)

    def _sample_token(self, logits: Floats) -> int:
        tokenizer, sampling, constraint = self._request.tokenizer, self._request.sampling, self._request.constraint
        logits = sampling.apply_repetition_penalty(logits, self.tokens)
        for token in sampling.iter_candidate_tokens(logits, self._rng):
            token_bytes = tokenizer.token_bytes[token]
            if token == tokenizer.eos and self._can_stop():
                return token
            if token_bytes and (constraint is None or constraint.accepts(self._bytes, token_bytes)):
                return token
        return tokenizer.eos  # only with a tokenizer that cannot encode every byte

    def _can_stop(self) -> bool:
        constraint = self._request.constraint
        has_text = self.text or (constraint and self._bytes.strip())
        if self._request.is_reply and not has_text:
            return False
        return constraint is None or constraint.is_complete(self._bytes)

    def _finish(self, reason: FinishReason, is_last_word_complete: bool = True) -> None:
        self.finish_reason = reason
        self._cache = None
        constraint = self._request.constraint
        if is_last_word_complete and (constraint is None or constraint.is_complete(self._bytes)):
            self._emit_text(len(self._bytes))

    def _emit_text(self, end: int) -> None:
        piece = self._utf8_decoder.decode(self._bytes[self._emitted_length : end])
        piece = _CONTROL_CHARACTER.sub("", piece)
        self._emitted_length = max(self._emitted_length, end)
        if self._request.is_reply:
            single_line = _WHITESPACE.sub(" ", self._pending_space + piece)
            self._pending_space = " " if single_line.endswith(" ") else ""
            piece = single_line.rstrip() if self.text else single_line.strip()
        self.text += piece
