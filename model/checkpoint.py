"""A trained model as one self-contained directory.

`config.json`, `tokenizer.json` and `wordlist.json` are constant during a run. Everything that changes (weights, stage,
step, validation loss) is in `model.safetensors`, so replacing that file updates the checkpoint atomically.
"""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from model.atomic_io import write_atomically, write_text_atomically
from model.config import Config
from model.errors import ModelError
from model.gpt import GPT
from model.schemas import ConfigRecord, DimensionsRecord, FormatRecord, WeightsRecord, WordListRecord
from model.tokenizer import Tokenizer

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
TOKENIZER_FILE = "tokenizer.json"
WORDLIST_FILE = "wordlist.json"
WEIGHTS_FILE = "model.safetensors"
METADATA_KEY = "facts"
CHECKSUM_KEY = "crc32"
PRETRAIN_STAGE = "pretrain"
SFT_STAGE = "sft"
CORRUPT_FILE_ERRORS = (FileNotFoundError, ValueError)


@dataclass(frozen=True)
class Checkpoint:
    """A model with everything needed to run it. `stage` is "pretrain" or "sft".

    `wordlist` (the serialized word list) and `forms` (the lower-case words that it accepts) are None unless the model
    is vocabulary-constrained.
    """

    model: GPT
    tokenizer: Tokenizer
    stage: str
    step: int
    val_loss: float
    val_bpb: float | None = None
    wordlist: str | None = None
    forms: frozenset[str] | None = None
    reads_history: bool = True  # False for a model trained on single questions and answers
    roles: tuple[str, ...] = ()  # the bot roles that the model was trained on

    @property
    def is_chat_model(self) -> bool:
        return self.stage == SFT_STAGE

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write to a new directory, or over a checkpoint with the same config, tokenizer and word list."""
        directory = Path(directory)
        texts = self._serialize_constant_files()
        existing_contents = {name: (directory / name).read_bytes() for name in texts if (directory / name).is_file()}
        # A prefix also matches, so that a save repairs a truncated file.
        is_same_model = all(texts[name].encode().startswith(content) for name, content in existing_contents.items())
        has_orphaned_weights = (directory / WEIGHTS_FILE).exists() and len(existing_contents) < len(texts)
        if has_orphaned_weights or not is_same_model:
            raise ModelError(
                f"{directory} contains a different model. Save to a new directory, or delete that model first."
            )
        for name, text in texts.items():
            if existing_contents.get(name) != text.encode():
                write_text_atomically(directory / name, text)
        metadata = WeightsRecord(
            stage=self.stage,
            step=self.step,
            val_loss=self.val_loss,
            val_bpb=self.val_bpb,
            reads_history=self.reads_history,
            roles=self.roles,
            tokenizer=self.tokenizer.fingerprint,
        )
        save_tensors(directory / WEIGHTS_FILE, self.model.state_dict(), metadata.to_json())

    def _serialize_constant_files(self) -> dict[str, str]:
        config_record = ConfigRecord(
            format=FORMAT_VERSION,
            held_to_list=self.forms is not None,
            model=DimensionsRecord.model_validate(self.model.config),
        )
        texts = {CONFIG_FILE: config_record.to_json(indent=2), TOKENIZER_FILE: self.tokenizer.dumps()}
        if self.forms is not None:
            texts[WORDLIST_FILE] = WordListRecord(wordlist=self.wordlist, forms=sorted(self.forms)).to_json()
        return texts

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Checkpoint:
        """Read a checkpoint. Its model is on the CPU, in evaluation mode."""
        directory = Path(directory)
        if not any((directory / name).is_file() for name in (CONFIG_FILE, WEIGHTS_FILE)):
            raise ModelError(f"There is no checkpoint in {directory}. Check the path, or train a model first.")
        reject_newer_format(directory)
        with report_corruption(directory / CONFIG_FILE) as path:
            config_record = ConfigRecord.from_json(path.read_bytes())
        with report_corruption(directory / TOKENIZER_FILE) as path:
            tokenizer = Tokenizer(path.read_text(encoding="utf-8"))
        with report_corruption(directory / WORDLIST_FILE) as path:
            wordlist_record = WordListRecord.from_json(path.read_bytes()) if config_record.has_wordlist else None
        with report_corruption(directory / WEIGHTS_FILE) as path:
            weights, metadata_json = load_tensors(path)
            metadata = WeightsRecord.from_json(metadata_json)
        if metadata.step < 1:
            raise ModelError(f"The weights in {directory} are untrained (step {metadata.step}). Train the model first.")
        if tokenizer.fingerprint != metadata.tokenizer_fingerprint:
            raise ModelError(
                f"{TOKENIZER_FILE} in {directory} does not match {WEIGHTS_FILE} (expected fingerprint "
                f"{metadata.tokenizer_fingerprint[:12]}, got {tokenizer.fingerprint[:12]}).\n"
                "Restore the original tokenizer, or train again."
            )
        model = GPT(Config(**config_record.model.model_dump()))
        with report_corruption(directory / WEIGHTS_FILE):
            copy_tensors(weights, model.state_dict())
        return cls(
            model=model.eval(),
            tokenizer=tokenizer,
            stage=metadata.stage,
            step=metadata.step,
            val_loss=metadata.val_loss,
            val_bpb=metadata.val_bpb,
            wordlist=wordlist_record.wordlist if wordlist_record else None,
            forms=frozenset(wordlist_record.forms) if wordlist_record else None,
            reads_history=metadata.reads_history,
            roles=metadata.roles,
        )


def read_wordlist_text(directory: Path) -> str | None:
    """Return a checkpoint's serialized word list, or None if it is absent or unreadable."""
    try:
        return WordListRecord.from_json((directory / WORDLIST_FILE).read_bytes()).wordlist
    except CORRUPT_FILE_ERRORS:
        return None


def reject_newer_format(directory: Path) -> None:
    try:
        version = FormatRecord.from_json((directory / CONFIG_FILE).read_bytes()).format
    except CORRUPT_FILE_ERRORS:
        return  # `Checkpoint.load` reports it, and `Checkpoint.save` repairs it
    if version > FORMAT_VERSION:
        raise ModelError(f"{directory} was written by a newer plainchat (format {version}). Upgrade plainchat.")


@contextmanager
def report_corruption(path: Path) -> Iterator[Path]:
    try:
        yield path
    except CORRUPT_FILE_ERRORS as error:
        cause = "it is missing" if isinstance(error, FileNotFoundError) else str(error).partition("\n")[0]
        raise ModelError(
            f"{path} is damaged or incomplete ({cause}).\nCopy it again, or train again under a new run name."
        ) from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: dict[str, str]) -> None:
    """Write a plain safetensors file."""
    try:
        save_file(_move_to_cpu(tensors), path, header)
    except SafetensorError as error:
        raise OSError(error) from error


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata_json: str) -> None:
    """Atomically write `tensors` and `metadata_json`, with a checksum of both."""
    cpu_tensors = _move_to_cpu(tensors)
    header = {METADATA_KEY: metadata_json, CHECKSUM_KEY: _compute_checksum(cpu_tensors, metadata_json)}
    with write_atomically(path) as temporary_path:
        write_tensors(temporary_path, cpu_tensors, header)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """Return the tensors and the JSON metadata. Raises `ValueError` if the file is corrupt."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise ValueError(error) from error
    if METADATA_KEY not in header:
        raise ValueError("it has no plainchat metadata")
    metadata_json = header[METADATA_KEY]
    # Files from version 0.2.0 and earlier have no checksum.
    if CHECKSUM_KEY in header and header[CHECKSUM_KEY] != _compute_checksum(tensors, metadata_json):
        raise ValueError("its checksum does not match")
    return tensors, metadata_json


def copy_tensors(sources: Mapping[str, Tensor], destinations: Mapping[str, Tensor]) -> None:
    """Fill each tensor in `destinations` from `sources`. Raises `ValueError` if names or shapes differ."""
    if mismatched_names := sources.keys() ^ destinations.keys():
        raise ValueError(f"tensor {min(mismatched_names)} is missing or unexpected")
    for name, destination in destinations.items():
        source = sources[name]
        if source.shape != destination.shape:
            raise ValueError(f"tensor {name} has shape {list(source.shape)}, expected {list(destination.shape)}")
        destination.copy_(source)


def _move_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def _compute_checksum(tensors: Mapping[str, Tensor], metadata_json: str) -> str:
    checksum = zlib.crc32(metadata_json.encode("utf-8"))
    for name in sorted(tensors):
        tensor_bytes = tensors[name].reshape(-1).view(torch.uint8).numpy().data
        checksum = zlib.crc32(tensor_bytes, checksum)
    return f"{checksum:08x}"
