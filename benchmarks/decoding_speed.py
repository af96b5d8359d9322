"""Decoding speed of `chat`, against transformers' `generate` with the same weights, prompts and sampling.

    python -m benchmarks.decoding_speed WORKSPACE_OR_RUN_DIRECTORY

Both decode one sample per reply. Both times include the prefill, and plainchat's includes prompt assembly and the
word-list constraint. The rounds alternate, and the median is reported, with the latency of a default, ranked reply.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from model.export.qwen3 import build_qwen3_config, convert_weights_to_qwen3
from pipeline.chat.bot import MAX_REPLY_TOKENS, REPLY_SAMPLING, Bot
from pipeline.evaluation.adapters import Turns
from pipeline.evaluation.response_selection import load_topic_items

ITEM_STRIDE = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a workspace, or the directory of a run or a checkpoint")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    bot = Bot.load(options.source)
    model = bot.checkpoint.model
    qwen3_model: Any = Qwen3ForCausalLM(Qwen3Config(**build_qwen3_config(model.config)))
    qwen3_model.eval().load_state_dict(convert_weights_to_qwen3(model), strict=False)
    chats = [item.context for item in load_topic_items()[::ITEM_STRIDE]]
    prompts = [torch.tensor([bot.reply(turns).prompt]) for turns in chats]

    native_rates = []
    transformers_rates = []
    ranked_reply_rates = []
    for _ in range(options.rounds):
        native_rates.append(_measure_rate(partial(_decode_natively, bot, chats)))
        transformers_rates.append(_measure_rate(partial(_decode_with_transformers, qwen3_model, prompts, bot)))
        ranked_reply_rates.append(_measure_rate(partial(_generate_ranked_replies, bot, chats)))
    native_rate = median(native_rates)
    transformers_rate = median(transformers_rates)
    mask_state = "on" if bot.allowed_words else "off, as this model has no word list"
    print(f"{bot}\n{model.config.params:,} parameters, {torch.get_num_threads()} threads, mask {mask_state}")
    print(
        f"plainchat {native_rate:.0f} tokens/s, transformers {transformers_rate:.0f} tokens/s: "
        f"{native_rate / transformers_rate:.2f} times as fast"
    )
    print(f"A default reply, the best of {REPLY_SAMPLING.best_of} samples: {1000 / median(ranked_reply_rates):.0f} ms")


def _decode_natively(bot: Bot, chats: Sequence[Turns]) -> int:
    """Return the token count. Each step of a generation is one token, <eos> included."""
    sampling = REPLY_SAMPLING.with_overrides(seed=0, best_of=1)
    return sum(len(list(bot.reply(turns, sampling))) for turns in chats)


def _decode_with_transformers(model: Any, prompts: Sequence[torch.Tensor], bot: Bot) -> int:
    """Return the token count, <eos> included."""
    torch.manual_seed(0)
    token_count = 0
    for prompt in prompts:
        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=True,
            temperature=REPLY_SAMPLING.temperature,
            top_k=REPLY_SAMPLING.top_k,
            top_p=REPLY_SAMPLING.top_p,
            max_new_tokens=MAX_REPLY_TOKENS,
            eos_token_id=bot.tokenizer.eos,
            pad_token_id=bot.tokenizer.eos,
        )
        token_count += output.shape[1] - prompt.shape[1]
    return token_count


def _generate_ranked_replies(bot: Bot, chats: Sequence[Turns]) -> int:
    """Return the reply count."""
    for turns in chats:
        bot.reply(turns, REPLY_SAMPLING.with_overrides(seed=0)).finish()
    return len(chats)


def _measure_rate(workload: Callable[[], int]) -> float:
    """The count that `workload` returns, per second."""
    start_time = perf_counter()
    count = workload()
    return count / (perf_counter() - start_time)


if __name__ == "__main__":
    main()
