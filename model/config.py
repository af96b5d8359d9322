"""Model hyperparameters, the named presets, and the memory estimate for training."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from model.errors import ModelError

MLP_ALIGNMENT = 64
FP32_BYTES = 4
WEIGHT_COPIES = 6  # weights, gradients, two Adam moments, the EMA, and the best weights
MATRICES_PER_BLOCK = 4


@dataclass(frozen=True)
class Config:
    """The dimensions of a GPT.

    `width` is the hidden size and `context` the maximum sequence length. `mlp` is the intermediate size of the
    feed-forward layers; 0 selects about 8/3 of `width`.
    """

    layers: int
    width: int
    heads: int
    mlp: int = 0
    vocab_size: int = 5000
    context: int = 256
    rope_base: float = 10_000.0
    norm_eps: float = 1e-6

    def __post_init__(self) -> None:
        if self.mlp == 0:
            intermediate_size = MLP_ALIGNMENT * math.ceil(8 * self.width / (3 * MLP_ALIGNMENT))
            object.__setattr__(self, "mlp", intermediate_size)
        for field in fields(self):
            value = getattr(self, field.name)
            if value <= 0:
                raise ModelError(f"`{field.name}` must be above 0, not {value}.")
        if self.width % (2 * self.heads):
            raise ModelError(f"`width` ({self.width}) must be a multiple of twice `heads` ({self.heads}).")

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> Config:
        """Return the preset `name`, with the fields in `overrides` replaced."""
        if name.lower() not in PRESETS:
            raise ModelError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")
        return replace(PRESETS[name.lower()], **overrides)

    def resize(self, *, layers: int | None = None, width: int | None = None, context: int | None = None) -> Config:
        """Return a copy with other dimensions. A new `width` keeps the head size, and scales `heads` and `mlp`."""
        config = replace(self, layers=layers or self.layers, context=context or self.context)
        if width is None or width == self.width:
            return config
        if width % self.head_dim:
            raise ModelError(f"`width` must be a multiple of the head size ({self.head_dim}), not {width}.")
        return replace(config, width=width, heads=width // self.head_dim, mlp=0)

    @property
    def head_dim(self) -> int:
        return self.width // self.heads

    @property
    def params(self) -> int:
        """The parameter count. The output head is tied to the embedding."""
        attention_params = 4 * self.width**2
        mlp_params = 3 * self.width * self.mlp
        norm_params = 2 * self.width + 2 * self.head_dim
        return self.layers * (attention_params + mlp_params + norm_params) + (self.vocab_size + 1) * self.width

    def training_bytes(self, rows: int = 1) -> int:
        """Estimate the memory for training in fp32 with micro-batches of `rows` full-length sequences."""
        block_activations = 14 * self.width + 5 * self.mlp + self.heads * self.context
        activations_per_token = self.layers * block_activations + 3 * self.vocab_size
        matrix_count = MATRICES_PER_BLOCK * self.layers + 1
        preconditioner_size = 2 * matrix_count * self.width**2  # a covariance and an eigenbasis for each matrix
        state_size = WEIGHT_COPIES * self.params + preconditioner_size
        return FP32_BYTES * (state_size + rows * self.context * activations_per_token)


PRESETS = {
    "tiny": Config(layers=2, width=64, heads=2, vocab_size=1000, context=128),
    "1.5m": Config(layers=4, width=128, heads=2),
    "small": Config(layers=4, width=192, heads=3),
    "16m": Config(layers=8, width=384, heads=6),
    "28m": Config(layers=8, width=512, heads=8, mlp=1408),
    "125m": Config(layers=16, width=768, heads=12, vocab_size=16_000, context=512),
    "350m": Config(layers=24, width=1024, heads=16, mlp=2816, vocab_size=32_000, context=1024),
    "1b": Config(layers=18, width=2048, heads=16, mlp=5632, vocab_size=32_000, context=2048),
    "7b": Config(layers=32, width=4096, heads=32, mlp=11_008, vocab_size=32_000, context=2048),
}
