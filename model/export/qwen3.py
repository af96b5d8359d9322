"""The mapping between `GPT` and transformers' Qwen3: weight names and configuration."""

from typing import Any

from torch import Tensor

from model.config import Config
from model.gpt import GPT

# A weight with several Qwen3 names is their concatenation along dimension 0.
_QWEN3_NAMES_BY_BLOCK_WEIGHT = {
    "attention_norm": ["input_layernorm"],
    "attention.qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.q_norm": ["self_attn.q_norm"],
    "attention.k_norm": ["self_attn.k_norm"],
    "attention.out": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "mlp.gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down": ["mlp.down_proj"],
}


def get_qwen3_views(model: GPT) -> dict[str, Tensor]:
    """The weights by their Qwen3 names, as views that share memory with `model`."""
    weights = model.state_dict()
    views = {"model.embed_tokens.weight": weights["embedding.weight"], "model.norm.weight": weights["norm.weight"]}
    for layer_index in range(model.config.layers):
        for name, qwen3_names in _QWEN3_NAMES_BY_BLOCK_WEIGHT.items():
            chunks = weights[f"blocks.{layer_index}.{name}.weight"].chunk(len(qwen3_names))
            for qwen3_name, chunk in zip(qwen3_names, chunks, strict=True):
                views[f"model.layers.{layer_index}.{qwen3_name}.weight"] = chunk
    return views


def convert_weights_to_qwen3(model: GPT) -> dict[str, Tensor]:
    """A copy of the weights for `Qwen3ForCausalLM`. The head is tied, so there is no `lm_head.weight`."""
    return {name: weight.cpu().clone() for name, weight in get_qwen3_views(model).items()}


def build_qwen3_config(config: Config) -> dict[str, Any]:
    """The arguments of `Qwen3Config` for `config`."""
    return {
        "vocab_size": config.vocab_size,
        "hidden_size": config.width,
        "intermediate_size": config.mlp,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.heads,
        "head_dim": config.head_dim,
        "max_position_embeddings": config.context,
        "rope_theta": config.rope_base,
        "rms_norm_eps": config.norm_eps,
        "tie_word_embeddings": True,
    }
