"""An exported model's out-of-vocabulary (OOV) rate, and the agreement of llama.cpp's greedy replies with plainchat's.

    python -m benchmarks.exported WORKSPACE [--llama-server PATH]

Each runtime answers the scorecard's twelve-turn chats with the export's sampling settings, given as many exchanges as
fit in half the context. A word that the user has typed is not OOV. The greedy replies are to each user turn alone.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import httpx2
import transformers

from model.chat_format import Dialogue, encode_dialogue
from model.inference.generation import Generation
from model.inference.hypothesis import DecodingRequest
from model.inference.sampling import Sampling
from pipeline.chat.bot import MAX_REPLY_TOKENS, Bot
from pipeline.evaluation.adapters import load_cases
from pipeline.evaluation.metrics import compute_proportion
from pipeline.evaluation.multi_turn import flag_oov_words
from pipeline.export.model import export_model
from pipeline.workspace import Workspace
from tests.support.runtimes import run_llama_server
from vocab import WordList

type Messages = list[dict[str, str]]

SCRIPTS = [[line.partition(" | ")[0] for line in chat.splitlines()] for chat in load_cases("chats")["chats"]]
SPECIAL_TOKENS_PER_MESSAGE = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Workspace)
    parser.add_argument("--run")
    parser.add_argument("--llama-server", help="the path of llama.cpp's server")
    options = parser.parse_args()

    bot = Bot.load(options.workspace, options.run)
    if bot.checkpoint.wordlist is None:
        parser.error("this model has no word list")
    print_oov_rates = partial(_print_oov_rates, bot, WordList.loads(bot.checkpoint.wordlist))
    print(bot)
    with tempfile.TemporaryDirectory() as directory:
        export_model(options.workspace, directory, "hf", options.run)
        transformers.set_seed(0)
        logging.getLogger("transformers").setLevel(logging.ERROR)
        generate: Any = transformers.pipeline("text-generation", directory, device="cpu")
        print_oov_rates("transformers", lambda messages: generate(messages)[0]["generated_text"][-1]["content"])
        if not options.llama_server:
            return
        for quant in ("f16", "q8_0"):
            gguf_path, _ = export_model(options.workspace, Path(directory, f"{quant}.gguf"), "gguf", options.run, quant)
            with run_llama_server(options.llama_server, gguf_path) as client:
                print_oov_rates(f"llama.cpp {quant}", partial(_request_seeded_reply, client, count()))
                _print_greedy_agreement(bot, client)
            print(f"  File size: {gguf_path.stat().st_size / 1e6:.1f} MB")


def _request_reply(client: httpx2.Client, messages: Messages, **sampling: float) -> str:
    body = {"messages": messages, "max_tokens": MAX_REPLY_TOKENS, **sampling}
    response = client.post("/v1/chat/completions", json=body).raise_for_status()
    return str(response.json()["choices"][0]["message"]["content"])


def _request_seeded_reply(client: httpx2.Client, seeds: Iterator[int], messages: Messages) -> str:
    return _request_reply(client, messages, seed=next(seeds))


def _decode_greedily(bot: Bot, user_turn: str) -> str:
    request = DecodingRequest(
        tokenizer=bot.tokenizer,
        prompt=encode_dialogue(bot.tokenizer, Dialogue((user_turn,))).ids,
        sampling=Sampling(temperature=0),
        max_tokens=MAX_REPLY_TOKENS,
    )
    return Generation(bot.engine, request).finish()


def _print_greedy_agreement(bot: Bot, client: httpx2.Client) -> None:
    user_turns = {turn for script in SCRIPTS for turn in script}
    match_count = 0
    for turn in user_turns:
        reply = _request_reply(client, [{"role": "user", "content": turn}], temperature=0)
        match_count += reply.split() == _decode_greedily(bot, turn).split()
    print(f"  {match_count} of {len(user_turns)} greedy replies equal plainchat's")


def _select_recent_messages(bot: Bot, messages: Messages) -> Messages:
    token_counts = [len(bot.tokenizer.encode(message["content"])) + SPECIAL_TOKENS_PER_MESSAGE for message in messages]
    for start in range(0, len(messages), 2):
        if sum(token_counts[start:]) <= bot.engine.config.context // 2:
            return messages[start:]
    return messages[-1:]


def _print_oov_rates(bot: Bot, wordlist: WordList, runtime: str, generate_reply: Callable[[Messages], str]) -> None:
    word_flags: list[bool] = []
    reply_flags: list[bool] = []
    for script in SCRIPTS:
        messages: Messages = []
        counted_words = 0
        for user_turn in script:
            messages.append({"role": "user", "content": user_turn})
            reply = generate_reply(_select_recent_messages(bot, messages))
            messages.append({"role": "assistant", "content": reply})
            turns = tuple(message["content"] for message in messages)
            new_flags = flag_oov_words([turns], wordlist)[counted_words:]
            counted_words += len(new_flags)
            word_flags += new_flags
            reply_flags.append(any(new_flags))
    print(runtime)
    for label, flags in (("OOV words", word_flags), ("Replies with an OOV word", reply_flags)):
        if metric := compute_proportion(label, flags):
            _, value, interval, _, item_count = metric.format_row()
            print(f"  {label}: {value} of {item_count} (95% interval {interval})")


if __name__ == "__main__":
    main()
