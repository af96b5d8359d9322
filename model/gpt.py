"""The network: the Qwen3 architecture (RMSNorm, RoPE, QK-norm, SwiGLU, tied head) in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from model.config import Config
from model.errors import ModelError

IGNORE_INDEX = -100  # a target that is excluded from the loss
EMBEDDING_INIT_STD = 0.02
ATTENTION_TILE_SIZE = 64  # queries
MIN_TILED_LENGTH = 192  # shorter sequences have too few masked keys to offset the tiling overhead
_OUTPUT_PROJECTIONS = ("out.weight", "down.weight")  # the matrices that write to the residual stream


def apply_rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE in the rotate-half layout: coordinate i is paired with coordinate i + head_dim / 2."""
    first_half, second_half = x.chunk(2, dim=-1)
    return torch.cat((first_half * cos - second_half * sin, second_half * cos + first_half * sin), dim=-1)


def build_attention_mask(tokens: Tensor, document_ids: Tensor | None) -> Tensor:
    """Return the additive causal mask. With `document_ids`, a token attends only to its own document."""
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    is_visible = positions[:, None] >= positions
    if document_ids is not None:
        is_visible = is_visible & (document_ids[:, None, :, None] == document_ids[:, None, None, :])
    return torch.where(is_visible, 0.0, -torch.inf)


def compute_attention_weights(q: Tensor, k: Tensor, mask: Tensor) -> Tensor:
    scores: Tensor = (q * q.shape[-1] ** -0.5) @ k.mT + mask
    return scores.softmax(-1)


def compute_tiled_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """Attention for a CPU that skips the keys which are masked for a whole tile of queries: most, in packed rows."""
    outputs = []
    for tile_index, query_tile in enumerate(torch.split(q, ATTENTION_TILE_SIZE, dim=2)):
        end = (tile_index + 1) * ATTENTION_TILE_SIZE
        tile_mask = mask[..., end - ATTENTION_TILE_SIZE : end, :end]
        first_visible_key = int(tile_mask.flatten(0, -2).amax(0).argmax())
        keys = slice(first_visible_key, end)
        attention_weights = compute_attention_weights(query_tile, k[:, :, keys], tile_mask[..., keys])
        outputs.append(attention_weights.to(v.dtype) @ v[:, :, keys])
    return torch.cat(outputs, dim=2)


class _RMSNormFunction(torch.autograd.Function):
    """PyTorch has no fused RMSNorm for a CPU. This backward pass takes half the time of the automatic one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(len(weight))
        inverse_rms = mean_square.add_(eps).rsqrt_()
        normalized: Tensor = x * inverse_rms
        ctx.save_for_backward(normalized, inverse_rms, weight)
        return normalized * weight

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, Tensor, None]:
        normalized, inverse_rms, weight = ctx.saved_tensors
        (grad_output,) = grad_outputs
        products = (grad_output * normalized).reshape(-1, len(weight))
        projection = torch.mv(products, weight).view(inverse_rms.shape)
        grad_input = (grad_output * weight).addcmul_(normalized, projection, value=-1 / len(weight))
        return grad_input.mul_(inverse_rms), products.sum(0), None


class RMSNorm(nn.Module):
    def __init__(self, size: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.requires_grad and not torch.compiler.is_compiling():
            output: Tensor = _RMSNormFunction.apply(x.float(), self.weight, self.eps)
            return output
        return F.rms_norm(x.float(), self.weight.shape, self.weight, self.eps)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_count = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=False)
        self.q_norm = RMSNorm(config.head_dim, config.norm_eps)
        self.k_norm = RMSNorm(config.head_dim, config.norm_eps)
        self.out = nn.Linear(config.width, config.width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor, attentions: list[Tensor] | None) -> Tensor:
        projections = self.qkv(x).unflatten(-1, (3, self.head_count, -1))
        q, k, v = (part.transpose(1, 2) for part in projections.unbind(2))  # each (batch, heads, time, head_dim)
        q = apply_rotary_embedding(self.q_norm(q), cos, sin).to(v.dtype)
        k = apply_rotary_embedding(self.k_norm(k), cos, sin).to(v.dtype)
        if attentions is None and x.is_cuda:
            attention_output = F.scaled_dot_product_attention(q, k, v, mask.to(v.dtype))
        elif attentions is None and x.is_cpu and x.shape[1] >= MIN_TILED_LENGTH and not torch.compiler.is_compiling():
            attention_output = compute_tiled_attention(q, k, v, mask)
        else:
            # The fused kernel is no faster on a CPU, and has given wrong results on MPS.
            attention_weights = compute_attention_weights(q, k, mask)
            attention_output = attention_weights.to(v.dtype) @ v
            if attentions is not None:
                attentions.append(attention_weights)
        output: Tensor = self.out(attention_output.transpose(1, 2).flatten(2))
        return output


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_up = nn.Linear(config.width, 2 * config.mlp, bias=False)
        self.down = nn.Linear(config.mlp, config.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu:  # two products avoid strided activations, and a concatenation in the backward pass
            gate, up = (F.linear(x, weight) for weight in self.gate_up.weight.chunk(2))
        else:
            gate, up = self.gate_up(x).chunk(2, dim=-1)
        output: Tensor = self.down(F.silu(gate) * up)
        return output


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention_norm = RMSNorm(config.width, config.norm_eps)
        self.attention = Attention(config)
        self.mlp_norm = RMSNorm(config.width, config.norm_eps)
        self.mlp = FeedForward(config)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor, dropout: float, attentions: list[Tensor] | None
    ) -> Tensor:
        x = x + F.dropout(self.attention(self.attention_norm(x), cos, sin, mask, attentions), dropout)
        return x + F.dropout(self.mlp(self.mlp_norm(x)), dropout)


class GPT(nn.Module):
    """A decoder-only transformer. Maps token ids (batch, time) to logits (batch, time, vocab_size)."""

    cos: Tensor
    sin: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = RMSNorm(config.width, config.norm_eps)
        inv_freq = config.rope_base ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        angles = torch.outer(torch.arange(config.context), inv_freq)  # (context, head_dim / 2)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)
        nn.init.normal_(self.embedding.weight, std=EMBEDDING_INIT_STD)
        for weight in self._get_output_projections():
            nn.init.zeros_(weight)  # every block starts as the identity

    def _get_output_projections(self) -> list[Tensor]:
        return [weight for name, weight in self.named_parameters() if name.endswith(_OUTPUT_PROJECTIONS)]

    @property
    def is_untrained(self) -> bool:
        return not any(weight.any() for weight in self._get_output_projections())

    def compute_hidden_states(
        self,
        tokens: Tensor,
        document_ids: Tensor | None = None,
        *,
        layer_count: int | None = None,
        dropout: float = 0.0,
        attentions: list[Tensor] | None = None,
    ) -> Tensor:
        """Return the input of the output head: (batch, time, width).

        `document_ids` (batch, time) numbers the documents packed into a row. `layer_count` limits the pass to the
        first blocks. Each layer's attention weights are appended to `attentions`.
        """
        length = tokens.shape[1]
        if length > self.config.context:
            raise ModelError(f"{length} tokens do not fit in this model's context of {self.config.context}.")
        mask = build_attention_mask(tokens, document_ids)
        x = self.embedding(tokens)
        for block in self.blocks[:layer_count]:
            x = block(x, self.cos[:length], self.sin[:length], mask, dropout, attentions)
        hidden_states: Tensor = self.norm(x)
        return hidden_states

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return F.linear(hidden_states, self.embedding.weight)

    def forward(self, tokens: Tensor, document_ids: Tensor | None = None, layer_count: int | None = None) -> Tensor:
        return self.compute_logits(self.compute_hidden_states(tokens, document_ids, layer_count=layer_count))

    def loss(
        self, tokens: Tensor, targets: Tensor, document_ids: Tensor | None = None, layer_count: int | None = None
    ) -> Tensor:
        """Mean cross-entropy in nats. `targets[b, t]` is the token after `tokens[b, t]`, or `IGNORE_INDEX`."""
        logits = self(tokens, document_ids, layer_count).flatten(0, 1).float()
        total_loss = F.cross_entropy(logits, targets.flatten(), ignore_index=IGNORE_INDEX, reduction="sum")
        return total_loss / (targets != IGNORE_INDEX).sum().clamp(min=1)

    def inspect(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits, and the attention weights as (layers, batch, heads, query, key)."""
        attentions: list[Tensor] = []
        logits = self.compute_logits(self.compute_hidden_states(tokens, attentions=attentions))
        return logits, torch.stack(attentions)
