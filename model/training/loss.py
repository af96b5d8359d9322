"""The training loss: chunked cross-entropy and sampled softmax on a CPU, and extra weight for copied tokens."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from model.data.packing import Batch
from model.gpt import IGNORE_INDEX

CHUNK_ROWS = 256
NEGATIVE_SAMPLING_RATIO = 8  # sampled softmax scores 1 in this many of the tokens that are not targets
MIN_SAMPLED_VOCAB_SIZE = 2000  # a smaller vocabulary gets the full softmax
MIN_PROBABILITY = 1e-37
MIN_COPY_DISTANCE = 3
COMMON_TOKEN_DIVISOR = 7  # a BPE numbers frequent tokens first, so the first seventh of the ids count as common


def find_copied_targets(batch: Batch, vocab_size: int) -> Tensor:
    """Return the mask (rows, time) of targets that are rare tokens and occur earlier in the same document.

    They are about 3% of a dialogue, too few for a short run to learn copying without extra weight.
    """
    tokens, targets, document_ids = batch
    is_same_token = targets[:, :, None] == tokens[:, None, :]
    is_same_document = document_ids[:, :, None] == document_ids[:, None, :]
    is_repeated = (is_same_token & is_same_document).tril(-MIN_COPY_DISTANCE).any(-1)
    return is_repeated & (targets > vocab_size // COMMON_TOKEN_DIVISOR)


def sample_softmax_offsets(targets: Tensor, vocab_size: int, seed: int) -> Tensor:
    """Return the logit offsets of a sampled softmax.

    They are 0 for the targets, the log of the sampling ratio for the sampled negatives, and -inf for all other tokens.
    """
    generator = torch.Generator().manual_seed(seed)
    is_sampled = torch.rand(vocab_size, generator=generator) * NEGATIVE_SAMPLING_RATIO < 1
    offsets = torch.where(is_sampled, math.log(NEGATIVE_SAMPLING_RATIO), -math.inf)
    return offsets.index_fill_(0, targets[targets != IGNORE_INDEX], 0)


def compute_cross_entropy(hidden_states: Tensor, weight: Tensor, targets: Tensor, gradient_weights: Tensor) -> Tensor:
    """Return the summed loss of `hidden_states` (rows, time, width) through the output head `weight`.

    `gradient_weights` (rows, time) scales each position's gradient, and leaves the value of the loss unchanged.
    """
    logits = F.linear(hidden_states, weight).flatten(0, 1).float()
    losses = F.cross_entropy(logits, targets.flatten(), ignore_index=IGNORE_INDEX, reduction="none")
    return losses.detach().lerp(losses, gradient_weights.flatten()).sum()


def compute_chunked_cross_entropy(
    hidden_states: Tensor, weight: Tensor, targets: Tensor, gradient_weights: Tensor, offsets: Tensor | None = None
) -> Tensor:
    """`compute_cross_entropy` for a CPU, where materializing all logits costs a small model a fifth of its step.

    With `offsets` from `sample_softmax_offsets`, the softmax is sampled.
    """
    is_target = targets != IGNORE_INDEX
    targets = targets[is_target]
    hidden_states = hidden_states[is_target]
    if offsets is None:
        offsets = weight.new_zeros(len(weight))
    else:
        is_scored = offsets.isfinite()
        weight = weight[is_scored]
        offsets = offsets[is_scored]
        targets = (is_scored.cumsum(0) - 1)[targets]
    loss: Tensor = _ChunkedCrossEntropy.apply(hidden_states, weight, offsets, targets, gradient_weights[is_target])
    return loss


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Computes the gradients during the forward pass, `CHUNK_ROWS` positions at a time."""

    @staticmethod
    def forward(
        ctx: Any, hidden_states: Tensor, weight: Tensor, offsets: Tensor, targets: Tensor, gradient_weights: Tensor
    ) -> Tensor:
        loss = hidden_states.new_zeros(())
        grad_hidden = torch.empty_like(hidden_states)
        grad_weight = torch.zeros_like(weight)
        for start in range(0, len(targets), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            chunk_targets = targets[chunk, None]
            scale = gradient_weights[chunk, None]
            logits = torch.addmm(offsets, hidden_states[chunk], weight.T)
            probabilities = logits.softmax(-1, dtype=torch.float32)
            loss -= probabilities.gather(1, chunk_targets).clamp_(min=MIN_PROBABILITY).log_().sum()
            grad_logits = probabilities.scatter_add_(1, chunk_targets, probabilities.new_full(chunk_targets.shape, -1))
            grad_hidden[chunk] = grad_logits @ weight * scale
            grad_weight += grad_logits.T @ (hidden_states[chunk] * scale)
        ctx.save_for_backward(grad_hidden, grad_weight)
        return loss

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        grad_hidden, grad_weight = ctx.saved_tensors
        (grad_loss,) = grad_outputs
        return grad_hidden * grad_loss, grad_weight * grad_loss, None, None, None
