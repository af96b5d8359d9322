"""A GPT's forward pass for inference on a CPU, with a KV cache.

One token at a time, a small model spends as long calling operations as computing them. So this pass is NumPy, whose
calls are several times cheaper than PyTorch's, on fp32 weights rearranged to need few of them. It gives the same
logits as `GPT`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from model.config import Config
from model.gpt import GPT, Block

Floats = NDArray[np.float32]

MAX_BATCH_TOKENS = 512  # a larger batch is no faster, and needs more memory


class KVCache:
    """The keys and values of one sequence."""

    def __init__(self, config: Config) -> None:
        shape = (config.layers, config.heads, config.context, config.head_dim)
        self.keys: Floats = np.empty(shape, np.float32)
        self.values: Floats = np.empty(shape, np.float32)

    def copy_prefix(self, source: KVCache, length: int) -> None:
        """Copy the first `length` positions of `source`, so that several sequences share one prefill."""
        self.keys[:, :, :length] = source.keys[:, :, :length]
        self.values[:, :, :length] = source.values[:, :, :length]


class SequenceInput(NamedTuple):
    """Tokens that follow the first `start` tokens in `cache`, and overwrite its later positions."""

    cache: KVCache
    start: int
    ids: Sequence[int]


class _Layer:
    """A block's weights as (in, out) matrices, with each norm's gain folded into the matrix that follows it."""

    def __init__(self, block: Block, config: Config) -> None:
        attention, heads = block.attention, config.heads
        # With each RoPE coordinate pair interleaved, the rotation is one complex product.
        interleaved = np.arange(config.head_dim).reshape(2, -1).T.ravel()
        qkv = _to_numpy(attention.qkv.weight * block.attention_norm.weight).reshape(3 * heads, config.head_dim, -1)
        qkv[: 2 * heads] = qkv[: 2 * heads, interleaved]
        self.qkv = qkv.reshape(-1, config.width).T.copy()
        gains = [_to_numpy(attention.q_norm.weight) * config.head_dim**-0.5, _to_numpy(attention.k_norm.weight)]
        self.qk_gain = np.repeat(gains, heads, axis=0)[:, interleaved].copy()
        self.out = _to_numpy(attention.out.weight.T)
        self.gate_up = _to_numpy((block.mlp.gate_up.weight * block.mlp_norm.weight).T)
        self.gate_up[:, : config.mlp] /= 2  # silu(x) = x/2 * (1 + tanh(x/2)), which cannot overflow
        self.down = _to_numpy(block.mlp.down.weight.T)


class InferenceEngine:
    """Holds a copy of a model's weights and no other state, so any number of sequences and threads can share it."""

    def __init__(self, model: GPT) -> None:
        self.config = config = model.config
        self._embedding = _to_numpy(model.embedding.weight)
        self._layers = [_Layer(block, config) for block in model.blocks if isinstance(block, Block)]
        self._head = _to_numpy((model.embedding.weight * model.norm.weight).T)
        self._freqs_cis = (_to_numpy(model.cos) + 1j * _to_numpy(model.sin)).astype(np.complex64)[:, None]
        self._causal_mask = np.triu(np.full((config.context, config.context), -np.inf, np.float32), 1)

    def forward(self, sequences: Sequence[SequenceInput]) -> list[Floats]:
        """The last hidden states (tokens, width) of each sequence. Sequences that share a cache run in order."""
        return [states for batch in _split_into_batches(sequences) for states in self._forward_batch(batch)]

    def compute_logits(self, hidden: Floats) -> Floats:
        logits: Floats = self._rms_normalize(hidden) @ self._head
        return logits

    def score_continuations(self, context: Sequence[int], continuations: Sequence[Sequence[int]]) -> list[float]:
        """log p(continuation | context) in nats for each. The context runs once, left-truncated to fit."""
        continuations = [ids[: self.config.context - 1] for ids in continuations]
        context = context[-(self.config.context - max(map(len, continuations))) :]
        cache = KVCache(self.config)
        sequences = [SequenceInput(cache, len(context), ids[:-1]) for ids in continuations]
        context_states, *continuation_states = self.forward([SequenceInput(cache, 0, context), *sequences])
        logits = self.compute_logits(
            np.concatenate([part for states in continuation_states for part in (context_states[-1:], states)])
        )
        logits -= logits.max(-1, keepdims=True)
        targets = [token for ids in continuations for token in ids]
        token_log_probs = logits[np.arange(len(targets)), targets] - np.log(np.exp(logits).sum(-1))
        ends = np.cumsum([len(ids) for ids in continuations])
        return [float(part.sum()) for part in np.split(token_log_probs, ends[:-1])]

    def _rms_normalize(self, x: Floats) -> Floats:
        normed: Floats = x / np.sqrt(np.vecdot(x, x) / x.shape[-1] + self.config.norm_eps)[..., None]
        return normed

    def _forward_batch(self, sequences: Sequence[SequenceInput]) -> list[Floats]:
        """All sequences go through the matrices as one batch without padding. Only attention takes them one by one."""
        heads, mlp = self.config.heads, self.config.mlp
        x = self._embedding[[token for sequence in sequences for token in sequence.ids]]
        freqs_cis = self._freqs_cis[[sequence.start + i for sequence in sequences for i in range(len(sequence.ids))]]
        ends = np.cumsum([len(sequence.ids) for sequence in sequences]).tolist()
        spans = [slice(end - len(sequence.ids), end) for sequence, end in zip(sequences, ends, strict=True)]
        for layer_index, layer in enumerate(self._layers):
            qkv = (self._rms_normalize(x) @ layer.qkv).reshape(len(x), 3 * heads, self.config.head_dim)
            qk = self._rms_normalize(qkv[:, : 2 * heads]) * layer.qk_gain
            qk = (qk.view(np.complex64) * freqs_cis).view(np.float32).swapaxes(0, 1)  # (2 * heads, tokens, head_dim)
            values = qkv[:, 2 * heads :].swapaxes(0, 1)
            attention_output = np.empty_like(values)
            for sequence, span in zip(sequences, spans, strict=True):
                if sequence.ids:
                    attention_output[:, span] = self._attend(
                        sequence, layer_index, qk[:heads, span], qk[heads:, span], values[:, span]
                    )
            x += attention_output.swapaxes(0, 1).reshape(x.shape) @ layer.out
            gate_up = self._rms_normalize(x) @ layer.gate_up
            activations = np.tanh(gate_up[:, :mlp])
            activations += 1
            activations *= gate_up[:, :mlp]
            activations *= gate_up[:, mlp:]
            x += activations @ layer.down
        return [x[span] for span in spans]

    def _attend(self, sequence: SequenceInput, layer_index: int, q: Floats, k: Floats, v: Floats) -> Floats:
        start, end = sequence.start, sequence.start + len(sequence.ids)
        keys, values = sequence.cache.keys[layer_index, :, :end], sequence.cache.values[layer_index, :, :end]
        keys[:, start:], values[:, start:] = k, v
        scores = q @ keys.swapaxes(1, 2)  # (heads, new, all)
        if end - start > 1:
            scores += self._causal_mask[start:end, :end]
        scores -= scores.max(-1, keepdims=True)
        np.exp(scores, out=scores)
        attention_output: Floats = scores @ values / scores.sum(-1, keepdims=True)
        return attention_output


def _to_numpy(tensor: Tensor) -> Floats:
    return tensor.detach().float().cpu().numpy().copy()


def _split_into_batches(sequences: Sequence[SequenceInput]) -> Iterator[Sequence[SequenceInput]]:
    first = tokens = 0
    for end, sequence in enumerate(sequences, 1):
        tokens += len(sequence.ids)
        if tokens >= MAX_BATCH_TOKENS or end == len(sequences):
            yield sequences[first:end]
            first, tokens = end, 0
