import copy
import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from model.config import Config
from model.gpt import GPT
from model.training import loss_scaling
from model.training import optimizer as soap
from model.training.loss_scaling import LossScaler
from model.training.optimizer import OneSidedSOAP

CONFIG = Config(layers=3, width=16, heads=2, mlp=24, vocab_size=40, context=8)


class OperationRecorder(TorchDispatchMode):
    """Records the operations that launch a kernel, which views do not."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if not operation.is_view:
            self.operations.append(operation)
        return operation(*arguments, **(options or {}))


def test_16m_step_has_under_100_operations_and_one_eigendecomposition():
    with torch.device("meta"):
        model = GPT(Config.preset("16m"))
    optimizer = OneSidedSOAP(model, 1e-3, 0.1)
    with OperationRecorder() as recorder:
        optimizer.prepare_step(1.0, 8)
        optimizer.apply_update()
    assert len(recorder.operations) < 100
    with OperationRecorder() as recorder:
        optimizer.refresh_bases()
    assert sum("eigh" in str(operation) for operation in recorder.operations) == 1


def compute_reference_weights(weight, gradients, learning_rate, weight_decay):
    """One-sided SOAP for a single (rows, width) matrix, with a refresh after each of the initial steps."""
    width = weight.shape[1]
    basis = torch.eye(width)
    covariance = torch.zeros(width, width)
    exp_avg = exp_avg_sq = torch.zeros_like(weight)
    for step, gradient in enumerate(gradients, 1):
        covariance = covariance.lerp(gradient.T @ gradient, 1 - soap.COVARIANCE_BETA)
        exp_avg = exp_avg.lerp(gradient @ basis, 1 - soap.BETA1)
        exp_avg_sq = exp_avg_sq.lerp((gradient @ basis) ** 2, 1 - soap.BETA2)
        direction = exp_avg / (exp_avg_sq.sqrt() + soap.RELATIVE_EPSILON * exp_avg_sq.sqrt().mean())
        step_size = learning_rate * math.sqrt(1 - soap.BETA2**step) / (1 - soap.BETA1**step)
        weight = weight * (1 - learning_rate * weight_decay) - step_size * direction @ basis.T
        if step <= soap.INITIAL_REFRESH_STEPS:
            perturbation = torch.linspace(0, soap.DIAGONAL_PERTURBATION / width, width).diag()
            new_basis = torch.linalg.eigh(covariance / covariance.trace() + perturbation).eigenvectors
            exp_avg = exp_avg @ basis.T @ new_basis
            exp_avg_sq = exp_avg_sq @ (basis.T @ new_basis) ** 2
            basis = new_basis
    return weight


def test_stacked_update_matches_single_matrix_reference_as_layers_are_added():
    torch.manual_seed(0)
    model = GPT(CONFIG)
    initial_weights = copy.deepcopy(model.state_dict())
    optimizer = OneSidedSOAP(model, 0.01, 0.5)
    gradients = {name: [] for name in initial_weights}
    for layer_count in (1, 1, 1, 2, 2, 2):
        optimizer.prepare_step(1.0, layer_count)
        optimizer.zero_grad()
        for name, weight in model.blocks[:layer_count].named_parameters("blocks"):
            gradients[name].append(weight.grad.normal_(std=0.001).clone())
        optimizer.apply_update()
        optimizer.refresh_bases()

    for name, weight in model.blocks.named_parameters("blocks"):
        if weight.dim() == 2:
            orient = torch.t if "down" in name else torch.clone
            expected = compute_reference_weights(orient(initial_weights[name]), map(orient, gradients[name]), 0.01, 0.5)
            torch.testing.assert_close(orient(weight), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("loss_scale", [1.0, 1024.0])
@pytest.mark.parametrize(("gradient", "expected_gradient"), [(0.5, 0.5), (30.0, 1.0)])
def test_gradients_are_unscaled_and_clipped(loss_scale, gradient, expected_gradient):
    model = GPT(CONFIG)
    optimizer = OneSidedSOAP(model, 0.01, 0.0)
    optimizer.prepare_step(1.0, CONFIG.layers)
    model.norm.weight.grad[0] = gradient * loss_scale
    assert optimizer.apply_update(torch.tensor(loss_scale))
    assert model.norm.weight.grad[0].item() == pytest.approx(expected_gradient)


def test_loss_scale_halves_on_overflow_and_doubles_after_the_growth_interval(monkeypatch):
    monkeypatch.setattr(loss_scaling, "GROWTH_INTERVAL", 2)
    scaler = LossScaler(torch.device("cpu"), is_enabled=True)
    exponents = []
    for is_finite in (True, False, True, True, True, True):
        scaler.update(torch.tensor(is_finite))
        exponents.append(math.log2(scaler.scale))
    assert exponents == [16, 15, 15, 16, 16, 17]


def test_memory_estimate_counts_the_whole_training_state():
    config = Config.preset("16m")
    with torch.device("meta"):
        model = GPT(config)
    state = OneSidedSOAP(model, 1e-3, 0.1).state_dict()
    optimizer_size = sum(tensor.numel() for tensor in state.values() if tensor.dim())
    # The other four copies are the weights, the gradients, the EMA and the best weights.
    assert config.training_bytes(rows=0) == 4 * (4 * config.params + optimizer_size)


def test_gpu_refresh_interval_grows_and_cpu_interval_does_not():
    steps = (50, 300, 5000)
    assert [soap.get_refresh_interval(step, torch.device("cuda")) for step in steps] == [10, 50, 100]
    assert [soap.get_refresh_interval(step, torch.device("cpu")) for step in steps] == [10, 10, 10]
