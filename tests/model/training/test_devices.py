from itertools import count

import pytest
import torch

from model.config import Config
from model.errors import ModelError
from model.training import devices, optimizer
from model.training.devices import DeviceConfig, choose_device

CPU = torch.device("cpu")


@pytest.fixture
def mock_hardware(monkeypatch):
    def install(capability=None, has_mps=False, has_avx512_bf16=False, cuda_error=None, is_mps_correct=True):
        def launch_test_kernel(device):
            if cuda_error:
                raise RuntimeError(cuda_error)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(capability is not None))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_avx512_bf16)
        monkeypatch.setattr(devices, "_launch_test_kernel", launch_test_kernel)
        monkeypatch.setattr(devices, "matches_cpu_results", lambda device: is_mps_correct)

    return install


@pytest.mark.parametrize(
    ("hardware", "expected", "supports_compilation"),
    [
        ({"capability": (7, 5), "has_avx512_bf16": True}, "cuda in fp16", False),
        ({"capability": (8, 0)}, "cuda in bf16", True),
        ({"has_mps": True}, "mps in fp32", False),
        ({"has_avx512_bf16": True}, "cpu in bf16", True),
        ({}, "cpu in fp32", True),
    ],
)
def test_device_selects_precision(mock_hardware, hardware, expected, supports_compilation):
    mock_hardware(**hardware)
    assert str(choose_device()) == expected
    assert choose_device().supports_compilation == supports_compilation
    with pytest.raises(ModelError, match="'cuda:7' is not available"):
        choose_device("cuda:7")


@pytest.mark.parametrize(
    ("name", "hardware", "reason"),
    [
        ("cuda", {"capability": (7, 5), "cuda_error": "The NVIDIA driver is too old (12020). Update it."}, "too old"),
        ("cuda", {"capability": (6, 0), "cuda_error": "CUDA error: no kernel image\nSearch for"}, "no kernel image"),
        ("mps", {"has_mps": True, "is_mps_correct": False}, "results differ"),
    ],
)
def test_unusable_gpu_falls_back_to_cpu_unless_requested(mock_hardware, caplog, name, hardware, reason):
    mock_hardware(**hardware)
    assert choose_device().device == CPU
    assert reason in caplog.text
    with pytest.raises(ModelError, match=reason) as error:
        choose_device(name)
    assert str(error.value).count("\n") == 1


def test_device_check_detects_non_causal_attention(monkeypatch):
    assert devices.matches_cpu_results(CPU)
    call_indices = count()
    where = torch.where
    # The first two calls are those of the CPU reference.
    monkeypatch.setattr(torch, "where", lambda is_visible, *rest: where(is_visible | (next(call_indices) > 1), *rest))
    assert not devices.matches_cpu_results(CPU)


def test_device_check_detects_a_wrong_optimizer_update(monkeypatch):
    scales = iter([1, 1, 2, 2])
    compute_eigenvectors = optimizer._compute_eigenvectors
    monkeypatch.setattr(optimizer, "_compute_eigenvectors", lambda stack: next(scales) * compute_eigenvectors(stack))
    assert not devices.matches_cpu_results(CPU)


def test_preset_exceeding_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(DeviceConfig, "get_total_memory", lambda self: 16e9)
    with pytest.raises(ModelError, match=r"6,607M parameters takes about 223\.3 GB"):
        DeviceConfig(CPU, torch.float32).estimate_micro_batch_size(Config.preset("7b"))
