"""Device and precision selection, memory limits, and the measurement of throughput."""

import copy
import ctypes
import logging
import platform
import re
import time
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from model.config import Config
from model.errors import ModelError
from model.gpt import GPT
from model.training.distributed import get_local_rank, get_world_size
from model.training.loss import compute_chunked_cross_entropy, compute_cross_entropy
from model.training.optimizer import OneSidedSOAP

logger = logging.getLogger(__name__)

DTYPE_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
USABLE_MEMORY_FRACTION = 0.8
# A CPU is no faster with larger micro-batches. MPS has given wrong results above 32,768 tokens.
MAX_MICRO_BATCH_TOKENS = {"cpu": 1024, "mps": 16_384}
MIN_BF16_CAPABILITY = (8, 0)  # older GPUs, such as the T4, report bf16 support but emulate it
MIN_TRITON_CAPABILITY = (8, 0)
RELATIVE_TOLERANCES = (0.01, 0.05)  # of the gradients and of the weight updates, against the CPU
FORWARD_BACKWARD_FRACTION = 0.8  # of the training time; the rest is the optimizer and validation
M_TRIM_THRESHOLD = -1  # from malloc.h
M_MMAP_THRESHOLD = -3


@dataclass(frozen=True)
class DeviceConfig:
    """A device and its autocast `dtype`. Weights and optimizer state are always fp32."""

    device: torch.device
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.device.type} in {DTYPE_NAMES[self.dtype]}"

    @property
    def is_asynchronous(self) -> bool:
        """Whether the host can queue many steps ahead of the device."""
        return self.device.type == "cuda"

    @property
    def supports_compilation(self) -> bool:
        if self.device.type == "cuda":
            return torch.cuda.get_device_capability(self.device) >= MIN_TRITON_CAPABILITY
        return self.device.type == "cpu"

    def activate(self) -> AbstractContextManager[object]:
        """Make this the current GPU, on which streams and graphs are created."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def autocast(self) -> torch.autocast:
        is_enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if is_enabled else None, enabled=is_enabled)

    def get_total_memory(self) -> int:
        """Return the device's memory in bytes."""
        if self.device.type == "cuda":
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        return int(psutil.virtual_memory().total)

    def estimate_micro_batch_size(self, config: Config) -> int:
        """Return the number of full-length rows that fit in memory. Raises `ModelError` if none does."""
        total_memory = self.get_total_memory()
        fixed_bytes = config.training_bytes(rows=0)
        bytes_per_row = config.training_bytes(rows=1) - fixed_bytes
        row_count = int((USABLE_MEMORY_FRACTION * total_memory - fixed_bytes) // bytes_per_row)
        if row_count < 1:
            raise ModelError(
                f"Training {config.params / 1e6:,.0f}M parameters takes about {config.training_bytes() / 1e9:,.1f} GB, "
                f"over {USABLE_MEMORY_FRACTION:.0%} of the {total_memory / 1e9:,.1f} GB of {self.device.type} memory.\n"
                "Choose a smaller `preset`."
            )
        if max_tokens := MAX_MICRO_BATCH_TOKENS.get(self.device.type):
            return min(row_count, max(1, max_tokens // config.context))
        return row_count


def choose_device(name: str = "auto") -> DeviceConfig:
    """`name` is "cpu", "mps", "cuda", "cuda:N", or "auto" for the fastest device that works."""
    name = name.lower()
    indexed_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    availability = {"cuda": bool(indexed_names), "mps": torch.backends.mps.is_available(), "cpu": True}
    available_names = [device_type for device_type, is_available in availability.items() if is_available]
    if name not in ["auto", *available_names, *indexed_names]:
        raise ModelError(f"Device {name!r} is not available. Set `device` to {' or '.join(available_names)}.")
    selected_name = available_names[0] if name == "auto" else name
    device = torch.device(f"cuda:{get_local_rank()}" if selected_name == "cuda" else selected_name)
    if device_error := find_device_error(device):
        if name != "auto":
            raise ModelError(
                f"The {device.type} device is unusable: {device_error}\nSet `device` to cpu to train anyway."
            )
        logger.warning(f"Training on the CPU, because the {device.type} device is unusable: {device_error}")
        device = torch.device("cpu")
    if device.type == "cuda":
        has_bf16 = torch.cuda.get_device_capability(device) >= MIN_BF16_CAPABILITY
        return DeviceConfig(device, torch.bfloat16 if has_bf16 else torch.float16)
    if device.type == "mps":
        return DeviceConfig(device, torch.float32)
    _configure_malloc()
    return DeviceConfig(device, torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32)


def find_device_error(device: torch.device) -> str | None:
    """Return the reason why `device` cannot train, or None if it can."""
    try:
        if device.type == "cuda":
            _launch_test_kernel(device)
        elif device.type == "mps" and not matches_cpu_results(device):
            return "its results differ from the CPU's. Upgrade torch."
    except RuntimeError as error:
        cause = re.split(r"\.\s|\n", str(error).strip(), maxsplit=1)[0].rstrip(".")
        return f"{cause}. Update the driver, or install a torch build that supports this GPU."
    return None


def _launch_test_kernel(device: torch.device) -> None:
    """`device_count` includes GPUs whose driver or architecture is too old for this torch build. Those raise here."""
    with warnings.catch_warnings(action="ignore"):
        torch.ones(1, device=device).add_(1).item()


def _configure_malloc() -> None:
    """Stop glibc from returning freed tensors to the system: the page faults cost a tenth of every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)  # the maximum that glibc accepts


def matches_cpu_results(device: torch.device) -> bool:
    """Whether two training steps of a small model give the same gradients and updates on `device` as on the CPU."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = GPT(Config(layers=2, width=128, heads=2, vocab_size=512, context=64))
        for weight in model.parameters():
            weight.data += 0.05 * torch.randn_like(weight)
        batches = torch.randint(512, (2, 4, 65))
    expected_results = _run_test_steps(copy.deepcopy(model), batches)
    actual_results = _run_test_steps(model.to(device), batches.to(device))
    return all(
        (actual - expected).norm() <= tolerance * expected.norm()
        for actual, expected, tolerance in zip(actual_results, expected_results, RELATIVE_TOLERANCES, strict=True)
    )


def _run_test_steps(model: GPT, batches: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of the first step, and the total change of the weights."""
    initial_weights = parameters_to_vector(model.parameters()).detach()
    optimizer = OneSidedSOAP(model, learning_rate=1e-3, weight_decay=0.1)
    gradients = []
    for tokens in batches:
        optimizer.prepare_step(1.0, model.config.layers)
        optimizer.zero_grad()
        torch.autograd.backward(model.loss(tokens[:, :-1], tokens[:, 1:]))
        gradients.append(parameters_to_vector(weight.grad for weight in model.parameters() if weight.grad is not None))
        optimizer.apply_update()
        optimizer.refresh_bases()
    weight_change = parameters_to_vector(model.parameters()).detach() - initial_weights
    return gradients[0].cpu(), weight_change.cpu()


def is_out_of_memory(error: RuntimeError) -> bool:
    """The CPU and MPS allocators raise a plain `RuntimeError`, so only the message identifies it."""
    return any(text in str(error) for text in ("out of memory", "can't allocate memory", "not enough memory"))


def measure_throughput(config: Config, device_config: DeviceConfig) -> float:
    """Estimate the training speed at full depth, in tokens per second."""
    is_cpu = device_config.device.type == "cpu"
    row_count = min(device_config.estimate_micro_batch_size(config), 2 if is_cpu else 32)
    compute_loss = compute_chunked_cross_entropy if is_cpu else compute_cross_entropy
    model = GPT(config).to(device_config.device)
    tokens = torch.zeros(row_count, config.context, dtype=torch.long, device=device_config.device)
    durations = []
    for _ in range(3):
        start_time = time.perf_counter()
        with device_config.autocast():
            hidden_states = model.compute_hidden_states(tokens)
            loss = compute_loss(hidden_states, model.embedding.weight, tokens, torch.ones_like(tokens).float())
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        gradients[0].sum().item()  # synchronizes with the device
        durations.append(time.perf_counter() - start_time)
    return FORWARD_BACKWARD_FRACTION * get_world_size() * tokens.numel() / min(durations)
