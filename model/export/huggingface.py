"""A directory that transformers loads as a stock Qwen3. Writing and reading it do not require transformers."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import tokenizers
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers.processors import TemplateProcessing
from torch import Tensor

from model.atomic_io import HF_MANIFEST, find_unchanged_exports, format_manifest, write_files_atomically
from model.chat_format import build_jinja_template, list_special_tokens
from model.checkpoint import (
    CONFIG_FILE,
    CORRUPT_FILE_ERRORS,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    WORDLIST_FILE,
    Checkpoint,
    copy_tensors,
    report_corruption,
    write_tensors,
)
from model.config import Config
from model.errors import ModelError
from model.export.qwen3 import build_qwen3_config, convert_weights_to_qwen3, get_qwen3_views
from model.gpt import GPT
from model.inference.sampling import Sampling
from model.schemas import DimensionsRecord, WeightsRecord, WordListRecord
from model.tokenizer import EOS, Tokenizer

METADATA_FILE = "plainchat.json"


class ExportRecord(WeightsRecord):
    """`plainchat.json`: the parts of a checkpoint that transformers' files do not hold."""

    model: DimensionsRecord


def write_huggingface(
    checkpoint: Checkpoint, directory: Path, *, sampling: Sampling, max_tokens: int, model_card: str
) -> list[Path]:
    """Write the model into `directory`. Only unchanged files of an earlier export are replaced."""
    if directory.is_file():
        raise ModelError(f"{directory} is a file, and the hf format is a directory. Choose another output path.")
    texts = {
        CONFIG_FILE: _format_json(_build_model_config(checkpoint)),
        "generation_config.json": _format_json(_build_generation_config(checkpoint, sampling, max_tokens)),
        "tokenizer_config.json": _format_json(_build_tokenizer_config(checkpoint)),
        TOKENIZER_FILE: _serialize_tokenizer(checkpoint),
        METADATA_FILE: _build_export_record(checkpoint).to_json(indent=2),
        WORDLIST_FILE: WordListRecord(wordlist=checkpoint.wordlist, forms=sorted(checkpoint.forms or ())).to_json(),
        "README.md": model_card,
    }
    names = [*texts, WEIGHTS_FILE]
    previous_hashes = find_unchanged_exports(directory / HF_MANIFEST)
    existing_names = [name for name in names if (directory / name).exists(follow_symlinks=False)]
    if conflicts := [name for name in existing_names if name not in previous_hashes]:
        raise ModelError(
            f"{directory} already contains {', '.join(conflicts)}, edited or not from an export. Nothing was written.\n"
            "Choose a new output directory, or move those files."
        )
    with write_files_atomically(directory, [HF_MANIFEST, *names]) as temporary_directory:
        for name, text in texts.items():
            (temporary_directory / name).write_bytes(text.encode("utf-8"))
        write_tensors(temporary_directory / WEIGHTS_FILE, convert_weights_to_qwen3(checkpoint.model), {"format": "pt"})
        manifest = format_manifest(previous_hashes, [temporary_directory / name for name in names])
        (temporary_directory / HF_MANIFEST).write_text(manifest, encoding="utf-8")
    return [directory / name for name in names]


def is_huggingface_directory(directory: Path) -> bool:
    with suppress(*CORRUPT_FILE_ERRORS):
        config = json.loads((directory / CONFIG_FILE).read_bytes())
        return isinstance(config, dict) and "model_type" in config
    return False


def load_huggingface(directory: Path) -> Checkpoint:
    """Read a directory that `write_huggingface` wrote. Without its `wordlist.json`, the model is unconstrained."""
    if not (directory / METADATA_FILE).is_file():
        raise ModelError(
            f"{directory} is a transformers model without {METADATA_FILE}, so plainchat cannot open it.\n"
            "If an earlier plainchat exported it, export the run again. Otherwise load it with transformers."
        )
    with report_corruption(directory / METADATA_FILE) as path:
        record = ExportRecord.from_json(path.read_bytes())
    with report_corruption(directory / TOKENIZER_FILE) as path:
        tokenizer = Tokenizer(path.read_text(encoding="utf-8"))
        if tokenizer.fingerprint != record.tokenizer_fingerprint:
            raise ValueError("it is not the tokenizer that was exported")
    wordlist_record = WordListRecord(wordlist=None, forms=[])
    if (directory / WORDLIST_FILE).exists():
        with report_corruption(directory / WORDLIST_FILE) as path:
            wordlist_record = WordListRecord.from_json(path.read_bytes())
    model = GPT(Config(**record.model.model_dump()))
    with report_corruption(directory / WEIGHTS_FILE) as path:
        copy_tensors(_read_weights(path), get_qwen3_views(model))
    return Checkpoint(
        model=model.eval(),
        tokenizer=tokenizer,
        stage=record.stage,
        step=record.step,
        val_loss=record.val_loss,
        val_bpb=record.val_bpb,
        wordlist=wordlist_record.wordlist,
        forms=frozenset(wordlist_record.forms) or None,
        reads_history=record.reads_history,
        roles=record.roles,
    )


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(error) from error


def _build_export_record(checkpoint: Checkpoint) -> ExportRecord:
    return ExportRecord(
        model=DimensionsRecord.model_validate(checkpoint.model.config),
        stage=checkpoint.stage,
        step=checkpoint.step,
        val_loss=checkpoint.val_loss,
        val_bpb=checkpoint.val_bpb,
        reads_history=checkpoint.reads_history,
        roles=checkpoint.roles,
        tokenizer=checkpoint.tokenizer.fingerprint,
    )


def _build_special_token_ids(tokenizer: Tokenizer) -> dict[str, int]:
    return dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos)


def _build_model_config(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "dtype": "float32",
        **build_qwen3_config(checkpoint.model.config),
        **_build_special_token_ids(checkpoint.tokenizer),
    }


def _build_generation_config(checkpoint: Checkpoint, sampling: Sampling, max_tokens: int) -> dict[str, Any]:
    return {
        "do_sample": True,
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "max_new_tokens": max_tokens,
        **_build_special_token_ids(checkpoint.tokenizer),
    }


def _build_tokenizer_config(checkpoint: Checkpoint) -> dict[str, Any]:
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": EOS,
        "pad_token": EOS,
        "padding_side": "left",
        "model_max_length": checkpoint.model.config.context,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    if checkpoint.is_chat_model:
        config["chat_template"] = build_jinja_template(list_special_tokens(checkpoint.tokenizer))
    return config


def _serialize_tokenizer(checkpoint: Checkpoint) -> str:
    tokenizer = tokenizers.Tokenizer.from_str(checkpoint.tokenizer.dumps())
    template = "$A" if checkpoint.is_chat_model else f"{EOS} $A"  # in training, <eos> precedes a text but no dialogue
    tokenizer.post_processor = TemplateProcessing(single=template, special_tokens=[(EOS, checkpoint.tokenizer.eos)])
    return str(tokenizer.to_str())


def _format_json(value: dict[str, Any]) -> str:
    return json.dumps(value, indent=2) + "\n"
