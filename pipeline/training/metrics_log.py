"""A run's metrics as a TensorBoard event file."""

import struct
import time
from pathlib import Path
from typing import BinaryIO, Self

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from model.training.state import Step


class MetricsLog:
    """Writes each step immediately. `SummaryWriter` buffers in a thread, so a killed run would lose saved steps."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file: BinaryIO | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def write(self, step: Step) -> None:
        if self._file is None:
            self._file = self._create_file(step.step)
        metrics = {
            "train/loss": step.loss,
            "train/tokens": step.tokens,
            "val/loss": step.val_loss,
            "val/bits_per_byte": step.val_bpb,
        }
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in metrics.items() if value is not None]
        _write_event(self._file, step=step.step, summary=Summary(value=values))

    def _create_file(self, first_step: int) -> BinaryIO:
        self._directory.mkdir(parents=True, exist_ok=True)
        file = (self._directory / f"events.out.tfevents.{time.time_ns()}").open("wb")
        _write_event(file, file_version="brain.Event:2")
        # TensorBoard discards earlier events from this step on: those of a killed process, after its last save.
        _write_event(file, step=first_step, session_log=SessionLog(status=SessionLog.START))
        return file


def _write_event(file: BinaryIO, **fields: object) -> None:
    """Append one TFRecord: the payload's length and the payload, each followed by its checksum."""
    payload = Event(wall_time=time.time(), **fields).SerializeToString()
    for part in (struct.pack("<Q", len(payload)), payload):
        file.write(part + struct.pack("<I", masked_crc32c(part)))
    file.flush()
