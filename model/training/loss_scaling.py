"""Dynamic loss scaling for fp16. Unlike `torch.amp.GradScaler.step`, it never synchronizes with the host."""

import torch
from torch import Tensor

from model.schemas import ScalerRecord

INITIAL_SCALE = 2.0**16
GROWTH_FACTOR = 2.0
BACKOFF_FACTOR = 0.5
GROWTH_INTERVAL = 2000  # steps without an overflow


class LossScaler:
    """If it is not enabled, `scale` stays at 1."""

    def __init__(self, device: torch.device, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        self.scale = torch.tensor(INITIAL_SCALE if is_enabled else 1.0, device=device)
        self._finite_step_count = torch.tensor(0, device=device)

    def update(self, is_finite: Tensor) -> None:
        if not self.is_enabled:
            return
        self._finite_step_count.add_(1).mul_(is_finite)
        growth_factor = torch.where(self._finite_step_count == GROWTH_INTERVAL, GROWTH_FACTOR, 1.0)
        self.scale.mul_(torch.where(is_finite, growth_factor, BACKOFF_FACTOR))
        self._finite_step_count.remainder_(GROWTH_INTERVAL)

    def get_record(self) -> ScalerRecord:
        if not self.is_enabled:
            return ScalerRecord()
        return ScalerRecord(scale=self.scale.item(), _growth_tracker=int(self._finite_step_count))

    def load_record(self, record: ScalerRecord) -> None:
        if self.is_enabled and record.scale is not None:
            self.scale.fill_(record.scale)
            self._finite_step_count.fill_(record.finite_step_count)
