import pytest
import torch
from torch.nn import functional as F

from model.data.packing import Batch
from model.gpt import IGNORE_INDEX
from model.training.loss import (
    compute_chunked_cross_entropy,
    compute_cross_entropy,
    find_copied_targets,
    sample_softmax_offsets,
)


def build_inputs(shape, vocab_size):
    torch.manual_seed(0)
    hidden_states = torch.randn(*shape, 64, requires_grad=True)
    weight = (0.02 * torch.randn(vocab_size, 64)).requires_grad_()
    return hidden_states, weight


@pytest.mark.parametrize("compute_loss", [compute_cross_entropy, compute_chunked_cross_entropy])
@pytest.mark.parametrize("max_extra_weight", [0, 3])
def test_loss_matches_torch_and_weights_scale_only_gradients(compute_loss, max_extra_weight):
    inputs = build_inputs((6, 128), 1000)
    targets = torch.randint(1000, (6, 128))
    targets[:, :30] = IGNORE_INDEX
    target_count = 6 * 98
    gradient_weights = 1 + max_extra_weight * torch.rand(6, 128)
    token_losses = F.cross_entropy(F.linear(*inputs).transpose(1, 2), targets, reduction="none") / target_count

    loss = compute_loss(*inputs, targets, gradient_weights) / target_count

    torch.testing.assert_close(loss, token_losses.sum())
    expected_gradients = torch.autograd.grad(3 * (token_losses * gradient_weights).sum(), inputs)
    torch.testing.assert_close(torch.autograd.grad(3 * loss, inputs), expected_gradients)


def test_copied_targets_are_rare_tokens_from_the_same_document():
    ids = torch.tensor([[900, 5, 901, 7, 900, 5, 8, 901, 902, 902, 6]])
    document_ids = torch.tensor([[1, 1, 1, 1, 1, 1, 2, 2, 2, 2]])
    is_copied = find_copied_targets(Batch(ids[:, :-1], ids[:, 1:], document_ids), 1000)
    assert is_copied.nonzero()[:, 1].tolist() == [3]


def test_sampled_softmax_estimates_the_full_loss():
    hidden_states, weight = build_inputs((2, 128), 4000)
    targets = torch.randint(300, (2, 128))
    arguments = (5 * hidden_states, weight, targets, torch.ones(2, 128))
    samples = [sample_softmax_offsets(targets, 4000, seed) for seed in range(10)]
    assert all(600 < offsets.isfinite().sum() < 750 and not offsets[targets].any() for offsets in samples)
    losses = torch.stack([compute_chunked_cross_entropy(*arguments, offsets) for offsets in samples])
    torch.testing.assert_close(losses.mean() / 256, compute_cross_entropy(*arguments) / 256, atol=0.03, rtol=0)
