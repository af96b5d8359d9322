"""A GGUF file for llama.cpp, and a Modelfile for Ollama."""

import json
from pathlib import Path
from typing import Any, BinaryIO, Literal

import gguf
import numpy as np

from model.atomic_io import MODEL_SIGNATURE, is_replaceable, write_files_atomically
from model.chat_format import build_jinja_template, build_ollama_template, list_special_tokens
from model.checkpoint import Checkpoint
from model.config import Config
from model.errors import ModelError
from model.export.qwen3 import convert_weights_to_qwen3
from model.inference.sampling import Sampling
from model.tokenizer import EOS, SPLIT_PATTERN

Quantization = Literal["f16", "q8_0"]

Q8_BLOCK_SIZE = 32  # weights that share a scale; a matrix whose row length is not a multiple stays F16
MAX_REPLY_CONTEXT_FRACTION = 0.25
# Ollama's template can count only bytes. English has 3 to 4 per token with a 5,000-token vocabulary.
MIN_BYTES_PER_TOKEN = 2


class _CheckedArray(np.ndarray[Any, Any]):
    """NumPy's `tofile`, which the GGUF writer calls, raises no error when a full disk truncates its last bytes."""

    def tofile(self, file: BinaryIO) -> None:  # type: ignore[override]
        file.write(self.tobytes())


def write_gguf(
    checkpoint: Checkpoint, path: Path, *, name: str, sampling: Sampling, max_tokens: int, quantization: Quantization
) -> list[Path]:
    """Write the GGUF and its Modelfile. Only files of an earlier export are replaced."""
    if not is_replaceable(path, MODEL_SIGNATURE):
        raise ModelError(f"{path} exists, and is not a GGUF that plainchat wrote. Choose another path, or move it.")
    signature = f"# {MODEL_SIGNATURE} for {path.name}. The next export replaces this file unless you delete this line."
    modelfile_path = _choose_modelfile_path(path, signature)
    modelfile = f"{signature}\n{_format_modelfile(checkpoint, path.name, sampling, max_tokens)}"

    writer = gguf.GGUFWriter(None, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.QWEN3])
    writer.add_description(MODEL_SIGNATURE)
    writer.add_name(name)
    _add_sampling(writer, sampling)
    _add_dimensions(writer, checkpoint.model.config)
    _add_tokenizer(writer, checkpoint)
    _add_weights(writer, checkpoint, quantization)
    with write_files_atomically(path.parent, [path.name, modelfile_path.name]) as temporary_directory:
        try:
            writer.write_header_to_file(temporary_directory / path.name)
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        finally:
            writer.close()
        (temporary_directory / modelfile_path.name).write_bytes(modelfile.encode("utf-8"))
    return [path, modelfile_path]


def _choose_modelfile_path(gguf_path: Path, signature: str) -> Path:
    candidates = [gguf_path.with_name("Modelfile"), gguf_path.with_name(f"{gguf_path.name}.Modelfile")]
    for candidate in candidates:
        if candidate != gguf_path and is_replaceable(candidate, signature):
            return candidate
    raise ModelError(f"{candidates[-1]} exists, and is not from an export. Choose another output path, or move it.")


def _add_sampling(writer: gguf.GGUFWriter, sampling: Sampling) -> None:
    writer.add_float32("general.sampling.temp", sampling.temperature)
    writer.add_float32("general.sampling.top_p", sampling.top_p)
    writer.add_float32("general.sampling.min_p", 0.0)
    writer.add_int32("general.sampling.top_k", sampling.top_k)


def _add_dimensions(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_block_count(config.layers)
    writer.add_feed_forward_length(config.mlp)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_freq_base(config.rope_base)
    writer.add_layer_norm_rms_eps(config.norm_eps)


def _add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    definition = json.loads(checkpoint.tokenizer.dumps())
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_get_pre_tokenizer_name(definition))
    entries = [(f"[PAD{token_id}]", gguf.TokenType.UNUSED) for token_id in range(checkpoint.model.config.vocab_size)]
    for token, token_id in definition["model"]["vocab"].items():
        entries[token_id] = (token, gguf.TokenType.NORMAL)
    for added_token in definition["added_tokens"]:
        token_type = gguf.TokenType.CONTROL if added_token["special"] else gguf.TokenType.USER_DEFINED
        entries[added_token["id"]] = (added_token["content"], token_type)
    writer.add_token_list([token for token, _ in entries])
    writer.add_token_types([token_type for _, token_type in entries])
    merges = [" ".join(pair) for pair in definition["model"]["merges"]]
    writer.add_token_merges(merges or [f"{EOS} {EOS}"])  # llama.cpp requires a merge; this one matches no text
    writer.add_bos_token_id(checkpoint.tokenizer.eos)
    writer.add_eos_token_id(checkpoint.tokenizer.eos)
    writer.add_add_bos_token(not checkpoint.is_chat_model)  # in training, <eos> precedes a text but no dialogue
    if checkpoint.is_chat_model:
        writer.add_chat_template(build_jinja_template(list_special_tokens(checkpoint.tokenizer)))


def _get_pre_tokenizer_name(definition: dict[str, Any]) -> str:
    """llama.cpp's name for the pre-tokenizer of a `tokenizer.json`."""
    pre_tokenizer = definition["pre_tokenizer"] or {}
    *split_steps, last_step = pre_tokenizer.get("pretokenizers") or [pre_tokenizer]
    is_plain_bpe = definition["model"]["type"] == "BPE" and not definition["model"].get("ignore_merges")
    is_byte_level = last_step.get("type") == "ByteLevel" and not last_step["add_prefix_space"]
    if is_plain_bpe and is_byte_level and not definition["normalizer"]:
        split_patterns = [step.get("pattern") for step in split_steps]
        if last_step["use_regex"] and not split_patterns:
            return "gpt-2"
        if not last_step["use_regex"] and split_patterns == [{"Regex": SPLIT_PATTERN}]:
            return "qwen2"
    raise ModelError(
        "This run's tokenizer is not of plainchat's or GPT-2's type, so llama.cpp could produce other token ids.\n"
        "Export in the hf format, or train with the default tokenizer."
    )


def _add_weights(writer: gguf.GGUFWriter, checkpoint: Checkpoint, quantization: Quantization) -> None:
    is_quantized = quantization == "q8_0"
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if is_quantized else gguf.LlamaFileType.MOSTLY_F16)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, checkpoint.model.config.layers)
    for qwen3_name, tensor in convert_weights_to_qwen3(checkpoint.model).items():
        gguf_name = str(name_map.get_name(qwen3_name, try_suffixes=[".weight"]))
        weights = tensor.float().numpy()
        raw_dtype = None
        if weights.ndim > 1 and is_quantized and weights.shape[1] % Q8_BLOCK_SIZE == 0:
            raw_dtype = gguf.GGMLQuantizationType.Q8_0
            weights = gguf.quantize(weights, raw_dtype)
        elif weights.ndim > 1:
            weights = weights.astype(np.float16)
        writer.add_tensor(gguf_name, weights.view(_CheckedArray), raw_dtype=raw_dtype)


def _format_modelfile(checkpoint: Checkpoint, gguf_name: str, sampling: Sampling, max_tokens: int) -> str:
    context_length = checkpoint.model.config.context
    template = "{{ .Prompt }}"
    if checkpoint.is_chat_model:
        max_tokens = min(max_tokens, int(context_length * MAX_REPLY_CONTEXT_FRACTION))
        max_prompt_bytes = (context_length - max_tokens) * MIN_BYTES_PER_TOKEN if checkpoint.reads_history else 0
        template = build_ollama_template(list_special_tokens(checkpoint.tokenizer), max_prompt_bytes)
    parameters = {
        "stop": f'"{EOS}"',
        "num_ctx": context_length,
        "num_predict": max_tokens,
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "repeat_penalty": 1.0,
    }
    lines = [f'FROM "./{gguf_name}"', f'TEMPLATE """{template}"""']
    lines += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    return "\n".join(lines) + "\n"
