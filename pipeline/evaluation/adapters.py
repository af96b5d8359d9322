"""The interface between the metrics and a model, and its implementation for plainchat's models."""

import tomllib
from collections.abc import Callable, Sequence
from importlib.resources import files
from itertools import batched
from typing import Any, NamedTuple, Protocol

from model.inference.generation import Generation, finish_all
from pipeline.chat.bot import REPLY_SAMPLING, Bot

type Turns = tuple[str, ...]
type ContinuationScorer = Callable[[list[int], list[list[int]]], list[float]]

MAX_REPLY_TOKENS = 64
GENERATION_BATCH_SIZE = 16  # chats; each holds a KV cache for every sample


class Reply(NamedTuple):
    text: str
    has_eos: bool


class ModelAdapter(Protocol):
    """A model under evaluation. Log-probabilities are in nats."""

    is_chat_model: bool
    has_memory: bool
    has_mask: bool

    def score_replies(self, turns: Turns, replies: Sequence[str]) -> list[float]:
        """The log-probability of each reply to `turns`, including its end-of-sequence token."""

    def score_texts(self, texts: Sequence[str]) -> list[float]:
        """The log-probability of each text as the start of a document."""

    def generate_replies(self, chats: Sequence[Turns], memory: bool = True, mask: bool = True) -> list[Reply]:
        """The model's next turn in each chat."""


class NativeAdapter:
    """A plainchat model, run by the same code as `pipeline chat`."""

    has_memory = True

    def __init__(self, bot: Bot, seed: int = 0) -> None:
        self.bot = bot
        self.is_chat_model = bot.is_chat_model
        self.has_mask = bot.checkpoint.forms is not None
        self.sampling = REPLY_SAMPLING.with_overrides(seed=seed)

    def score_replies(self, turns: Turns, replies: Sequence[str]) -> list[float]:
        tokenizer = self.bot.tokenizer
        continuations = [[*tokenizer.encode(reply), tokenizer.eos] for reply in replies]
        return self._score(self.bot.encode_prompt(turns), continuations)

    def score_texts(self, texts: Sequence[str]) -> list[float]:
        tokenizer = self.bot.tokenizer
        return self._score([tokenizer.eos], [tokenizer.encode(text) for text in texts])

    def generate_replies(self, chats: Sequence[Turns], memory: bool = True, mask: bool = True) -> list[Reply]:
        return _generate_in_batches(
            chats, lambda turns: self.bot.reply(turns, self.sampling, MAX_REPLY_TOKENS, memory=memory, mask=mask)
        )

    def generate_bare_replies(self, chats: Sequence[Turns]) -> list[Reply]:
        """The replies of the network alone, as an exported model gives them."""
        return _generate_in_batches(
            chats, lambda turns: self.bot.reply_bare(turns, self.sampling.seed, MAX_REPLY_TOKENS)
        )

    def _score(self, prompt: list[int], continuations: list[list[int]]) -> list[float]:
        engine = self.bot.engine
        return score_with_sliding_window(engine.score_continuations, engine.config.context, prompt, continuations)


def _generate_in_batches(chats: Sequence[Turns], start_generation: Callable[[Turns], Generation]) -> list[Reply]:
    replies = []
    for batch in batched(chats, GENERATION_BATCH_SIZE, strict=False):
        generations = [start_generation(turns) for turns in batch]
        finish_all(generations)
        replies += [Reply(generation.text, generation.finish_reason == "stop") for generation in generations]
    return replies


def score_with_sliding_window(
    scorer: ContinuationScorer, context_length: int, prompt: list[int], continuations: list[list[int]]
) -> list[float]:
    """The log-probability of every token of each continuation. `scorer` receives only inputs that fit the context.

    A continuation that does not fit is scored half a context at a time, given as many preceding tokens as fit.
    """
    max_length = context_length - len(prompt)
    fitting = [ids for ids in continuations if 0 < len(ids) <= max_length]
    fitting_scores = iter(scorer(prompt, fitting) if fitting else [])
    stride = context_length // 2

    def score_in_windows(ids: list[int]) -> float:
        total = 0.0
        for start in range(0, len(ids), stride):
            targets = ids[start : start + stride]
            preceding = [*prompt, *ids[:start]][-(context_length - len(targets)) :]
            total += scorer(preceding, [targets])[0]
        return total

    return [next(fitting_scores) if 0 < len(ids) <= max_length else score_in_windows(ids) for ids in continuations]


def simulate_conversations(
    adapter: ModelAdapter, scripts: Sequence[Sequence[str]], mask: bool = True
) -> list[tuple[Turns, list[Reply]]]:
    """Send each script's user turns to the model. Returns each whole chat, and its replies."""
    chats: list[Turns] = [() for _ in scripts]
    replies: list[list[Reply]] = [[] for _ in scripts]
    for turn_index in range(max(map(len, scripts))):
        active_indices = [index for index, script in enumerate(scripts) if turn_index < len(script)]
        prompts = [(*chats[index], scripts[index][turn_index]) for index in active_indices]
        new_replies = adapter.generate_replies(prompts, mask=mask)
        for index, prompt, reply in zip(active_indices, prompts, new_replies, strict=True):
            chats[index] = (*prompt, reply.text)
            replies[index].append(reply)
    return list(zip(chats, replies, strict=True))


def load_cases(name: str) -> dict[str, Any]:
    """The bundled file cases/`name`.toml."""
    return tomllib.loads((files("pipeline.evaluation") / "cases" / f"{name}.toml").read_text(encoding="utf-8"))
