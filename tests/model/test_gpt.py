import pytest
import torch

from model.config import PRESETS, Config
from model.errors import ModelError
from model.export.qwen3 import build_qwen3_config, convert_weights_to_qwen3
from model.gpt import GPT, IGNORE_INDEX, build_attention_mask, compute_tiled_attention


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = GPT(Config(layers=2, width=48, heads=3, vocab_size=300, context=32))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def test_logits_loss_and_attention_match_transformers(model):
    from transformers import Qwen3Config, Qwen3ForCausalLM

    reference_model = Qwen3ForCausalLM(
        Qwen3Config(**build_qwen3_config(model.config), attn_implementation="eager")
    ).eval()
    keys = reference_model.load_state_dict(convert_weights_to_qwen3(model), strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["lm_head.weight"], [])
    tokens = torch.randint(300, (2, 32))
    expected = reference_model(tokens, labels=tokens, output_attentions=True)
    logits, attention = model.inspect(tokens)
    torch.testing.assert_close(model(tokens), expected.logits, atol=1e-5, rtol=0)
    torch.testing.assert_close(logits, expected.logits, atol=1e-5, rtol=0)
    torch.testing.assert_close(attention, torch.stack(expected.attentions))
    torch.testing.assert_close(model.loss(tokens[:, :-1], tokens[:, 1:]), expected.loss)


def test_rms_norm_gradients_match_torch(model):
    inputs = (torch.randn(2, 48, 5).mT.requires_grad_(), model.norm.weight)
    grad_output = torch.randn(2, 5, 48)
    expected = torch.nn.functional.rms_norm(inputs[0], (48,), inputs[1], model.config.norm_eps)
    actual_gradients = torch.autograd.grad(model.norm(inputs[0]), inputs, grad_output)
    torch.testing.assert_close(actual_gradients, torch.autograd.grad(expected, inputs, grad_output))


@pytest.mark.parametrize("document_lengths", [None, (50, 70)])
def test_tiled_attention_matches_torch(document_lengths):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 200, 8, requires_grad=True) for _ in range(3)]
    document_ids = document_lengths and torch.stack([torch.arange(200) // length for length in document_lengths])
    mask = build_attention_mask(torch.zeros(2, 200), document_ids)
    actual = compute_tiled_attention(*inputs, mask)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, mask)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.sum(), inputs) for output in (actual, expected)))


def test_packed_document_does_not_attend_to_others(model):
    tokens = torch.randint(300, (1, 20))
    packed = model(tokens, document_ids=torch.tensor([[0] * 8 + [1] * 12]))
    torch.testing.assert_close(packed[:, 8:], model(tokens[:, 8:]), atol=1e-5, rtol=0)


def test_batch_without_targets_has_zero_loss(model):
    assert model.loss(torch.zeros(1, 4, dtype=torch.long), torch.full((1, 4), IGNORE_INDEX)) == 0


@pytest.mark.parametrize("name", PRESETS)
def test_parameter_count_matches_model(name):
    with torch.device("meta"):
        meta_model = GPT(PRESETS[name])
    assert PRESETS[name].params == sum(weight.numel() for weight in meta_model.parameters())


def test_the_default_preset_has_16_08_million_parameters():
    assert Config.preset("16M").params == 16_083_328


def test_invalid_dimensions_raise_errors(model):
    with pytest.raises(ModelError, match="multiple of twice"):
        Config(layers=1, width=100, heads=3)
    with pytest.raises(ModelError, match=r"tiny, 1\.5m, small, 16m"):
        Config.preset("huge")
    with pytest.raises(ModelError, match="context of 32"):
        model(torch.zeros(1, 33, dtype=torch.long))
