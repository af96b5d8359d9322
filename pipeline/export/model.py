"""`export --format hf|gguf`: a trained run for transformers, llama.cpp and Ollama."""

import logging
import os
from pathlib import Path
from typing import Literal, get_args

from model.checkpoint import WORDLIST_FILE, Checkpoint
from model.export.gguf import Quantization, write_gguf
from model.export.huggingface import write_huggingface
from pipeline.chat.bot import EXPORT_SAMPLING, MAX_REPLY_TOKENS, MAX_TEXT_TOKENS, TEXT_SAMPLING, Bot
from pipeline.errors import PipelineError
from pipeline.export.model_card import build_model_card, is_bundled_wordlist
from pipeline.runs import find_run
from pipeline.workspace import Workspace

ModelFormat = Literal["hf", "gguf"]

logger = logging.getLogger(__name__)


def export_model(
    workspace: Workspace,
    out: str | os.PathLike[str],
    format: ModelFormat = "hf",
    run: str | None = None,
    quant: Quantization = "f16",
    *,
    license: str | None = None,
) -> list[Path]:
    """Write a run, by default the last one finished, and return the files. `out` may be a directory for GGUF too.

    `license` is a Hugging Face licence identifier for the model card of the hf format.
    """
    _validate_options(format, quant, license)
    output_path = Path(out).expanduser()
    selected_run = find_run(workspace, run)
    bot = Bot.load(selected_run.directory)
    logger.info(bot)
    if not selected_run.finished:
        logger.warning(f"The run {bot.name} is unfinished: this exports its checkpoint of step {selected_run.step:,}.")
    sampling = EXPORT_SAMPLING if bot.is_chat_model else TEXT_SAMPLING
    max_tokens = MAX_REPLY_TOKENS if bot.is_chat_model else MAX_TEXT_TOKENS
    if format == "hf":
        model_card = build_model_card(workspace, selected_run, bot.checkpoint, license)
        paths = write_huggingface(
            bot.checkpoint, output_path, sampling=sampling, max_tokens=max_tokens, model_card=model_card
        )
        _warn_about_custom_wordlist(bot.checkpoint, output_path)
        return paths
    if output_path.is_dir():
        output_path /= f"{bot.name}-{quant}.gguf"
    return write_gguf(
        bot.checkpoint, output_path, name=bot.name, sampling=sampling, max_tokens=max_tokens, quantization=quant
    )


def _validate_options(format: str, quant: str, license: str | None) -> None:
    for name, value, choices in (("format", format, get_args(ModelFormat)), ("quant", quant, get_args(Quantization))):
        if value not in choices:
            raise PipelineError(f"`{name}` of a model export must be {' or '.join(choices)}, not {value!r}.")
    if format == "hf" and quant != "f16":
        raise PipelineError("`quant` applies only to the gguf format. Omit it.")
    if format == "gguf" and license:
        raise PipelineError("`license` applies only to the hf format. Omit it.")


def _warn_about_custom_wordlist(checkpoint: Checkpoint, directory: Path) -> None:
    if checkpoint.wordlist and not is_bundled_wordlist(checkpoint.wordlist):
        logger.warning(
            f"{directory / WORDLIST_FILE} contains your word list. "
            "Delete that file before publishing, unless the list's licence allows redistribution."
        )
