"""Prompt assembly: the system message, retrieved statements and recent turns, each within its own token budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from model.chat_format import Dialogue, encode_dialogue
from model.tokenizer import Tokenizer

# A small model confuses the subjects of older exchanges with the current one. Retrieval still reaches them.
MAX_HISTORY_EXCHANGES = 2


@dataclass(frozen=True, kw_only=True)
class PromptBudget:
    """`total_tokens` includes the other two. The turns get the rest, the newest first."""

    total_tokens: int
    system_tokens: int
    statement_tokens: int
    history_exchanges: int | None  # None: as many as fit

    @classmethod
    def from_context_length(cls, context_length: int, history_exchanges: int | None) -> PromptBudget:
        return cls(
            total_tokens=context_length * 3 // 4,
            system_tokens=context_length // 8,
            statement_tokens=context_length // 5,
            history_exchanges=history_exchanges,
        )


class Prompt(NamedTuple):
    ids: list[int]
    is_truncated: bool  # the start of the user's last turn was dropped


def build_prompt(
    tokenizer: Tokenizer, turns: Sequence[str], budget: PromptBudget, system: str = "", statements: Sequence[str] = ()
) -> Prompt:
    """`turns` alternate, and start and end with the user's. Older exchanges are dropped whole."""
    memory_parts = (
        _truncate_text(tokenizer, system, budget.system_tokens),
        _truncate_text(tokenizer, " ".join(statements), budget.statement_tokens),
    )
    memory = " ".join(filter(None, memory_parts))
    ids = encode_dialogue(tokenizer, Dialogue((turns[-1],), memory)).ids
    memory_length = ids.index(tokenizer.user)
    if len(ids) > budget.total_tokens:  # keep the end of the turn, where a question usually is
        return Prompt(ids[: memory_length + 1] + ids[memory_length + 1 - budget.total_tokens :], is_truncated=True)
    for start in range(len(turns) - 3, -1, -2)[: budget.history_exchanges]:
        exchange_ids = encode_dialogue(tokenizer, Dialogue(tuple(turns[start : start + 2]))).ids
        if len(ids) + len(exchange_ids) > budget.total_tokens:
            break
        ids[memory_length:memory_length] = exchange_ids
    return Prompt(ids, is_truncated=False)


def _truncate_text(tokenizer: Tokenizer, text: str, max_tokens: int) -> str:
    return tokenizer.decode(tokenizer.encode(text)[:max_tokens])
