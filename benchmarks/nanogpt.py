"""The GPT-2 baseline, following nanoGPT's recipe: fused AdamW, flash attention, `torch.compile` and cosine decay."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from model.config import Config
from model.data.datasets import TextDataset
from model.training.devices import DeviceConfig
from model.training.validation import Validator

INIT_STD = 0.02
WARMUP_STEPS = 100
MIN_LR_MULTIPLIER = 0.1
WEIGHT_DECAY = 0.1
ADAM_BETAS = (0.9, 0.95)
VOCAB_ALIGNMENT = 64
COMPILATION_STEPS = 3  # not timed
VALIDATION_COUNT = 10
VALIDATION_ROWS = 32


class Block(nn.Module):
    def __init__(self, config: Config, dropout: float) -> None:
        super().__init__()
        self.head_count = config.heads
        self.dropout = dropout
        self.attention_norm = nn.LayerNorm(config.width, bias=False)
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=False)
        self.attention_projection = nn.Linear(config.width, config.width, bias=False)
        self.mlp_norm = nn.LayerNorm(config.width, bias=False)
        self.up = nn.Linear(config.width, 4 * config.width, bias=False)
        self.mlp_projection = nn.Linear(4 * config.width, config.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        attention_output = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + F.dropout(self.attention_projection(attention_output), self.dropout, self.training)
        mlp_output = self.mlp_projection(F.gelu(self.up(self.mlp_norm(x))))
        return x + F.dropout(mlp_output, self.dropout, self.training)


class GPT2(nn.Module):
    """Calling it on tokens and targets returns the mean loss."""

    def __init__(self, config: Config, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        padded_vocab_size = VOCAB_ALIGNMENT * math.ceil(config.vocab_size / VOCAB_ALIGNMENT)
        self.token_embedding = nn.Embedding(padded_vocab_size, config.width)
        self.position_embedding = nn.Embedding(config.context, config.width)
        self.blocks = nn.Sequential(*(Block(config, dropout) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(config.width, bias=False)
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                nn.init.normal_(
                    weight, std=INIT_STD / math.sqrt(2 * config.layers) if "projection" in name else INIT_STD
                )

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.token_embedding(tokens) + self.position_embedding.weight[: tokens.shape[1]]
        hidden_states = self.norm(self.blocks(F.dropout(x, self.dropout, self.training)))
        logits = F.linear(hidden_states, self.token_embedding.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


@dataclass(frozen=True, kw_only=True)
class BaselineResult:
    """The best validation. `seconds` and `step` are those of training up to it, without compilation or validation."""

    val_loss: float
    step: int
    seconds: float
    compilation_seconds: float


def train_baseline(
    config: Config,
    dataset: TextDataset,
    validator: Validator,
    device_config: DeviceConfig,
    *,
    steps: int,
    batch_tokens: int,
    learning_rate: float,
    dropout: float,
    compiled: bool,
) -> BaselineResult:
    device = device_config.device
    torch.manual_seed(0)
    model = GPT2(config, dropout).to(device)
    compute_loss = torch.compile(model) if compiled else model
    groups = [
        {"params": [weight for weight in model.parameters() if weight.dim() == 2], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in model.parameters() if weight.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, learning_rate, ADAM_BETAS, fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=device_config.dtype == torch.float16)
    windows = torch.from_numpy(dataset.ids.astype(np.int64)).to(device).unfold(0, config.context + 1, 1)

    def run_steps(first_step: int, last_step: int) -> float:
        """Return the seconds taken."""
        start_time = time.perf_counter()
        model.train()
        for step in range(first_step, last_step + 1):
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * _get_lr_multiplier(step, steps)
            rows = windows[torch.randint(len(windows), (batch_tokens // config.context,), device=device)]
            with device_config.autocast():
                loss = compute_loss(rows[:, :-1].contiguous(), rows[:, 1:].contiguous())
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        loss.item()  # synchronizes with the device
        return time.perf_counter() - start_time

    compilation_seconds = run_steps(1, COMPILATION_STEPS)
    results = []
    seconds = 0.0
    completed_steps = COMPILATION_STEPS
    for index in range(1, VALIDATION_COUNT + 1):
        step = steps * index // VALIDATION_COUNT
        seconds += run_steps(completed_steps + 1, step)
        completed_steps = step
        model.eval()
        val_loss, _ = validator.evaluate(
            lambda tokens, targets, _: model(tokens, targets), device_config, VALIDATION_ROWS
        )
        results.append(
            BaselineResult(val_loss=val_loss, step=step, seconds=seconds, compilation_seconds=compilation_seconds)
        )
    return min(results, key=lambda result: result.val_loss)


def _get_lr_multiplier(step: int, total_steps: int) -> float:
    if step <= WARMUP_STEPS:
        return step / WARMUP_STEPS
    progress = (step - WARMUP_STEPS) / (total_steps - WARMUP_STEPS)
    return MIN_LR_MULTIPLIER + (1 - MIN_LR_MULTIPLIER) * (1 + math.cos(math.pi * progress)) / 2
