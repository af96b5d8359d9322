"""Makes SIGTERM and SIGHUP act as SIGINT (Ctrl-C), so that every command has one shutdown path."""

import math
import os
import signal
import time

DUPLICATE_WINDOW_SECONDS = 1.0  # a closing terminal and `timeout` each deliver their signal twice
OUTPUT_DESCRIPTORS = (1, 2)


def forward_termination_signals() -> None:
    """Forward SIGTERM and SIGHUP to the current SIGINT handler. An ignored signal, as under `nohup`, stays so."""
    terminal_descriptors = [descriptor for descriptor in OUTPUT_DESCRIPTORS if os.isatty(descriptor)]
    last_forwarded = -math.inf

    def forward_signal(*_: object) -> None:
        nonlocal last_forwarded
        _discard_closed_terminal_output(terminal_descriptors)
        if time.monotonic() - last_forwarded > DUPLICATE_WINDOW_SECONDS:
            last_forwarded = time.monotonic()
            signal.raise_signal(signal.SIGINT)

    # A script starts its background jobs with SIGINT ignored, which would discard the forwarded signals too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in signal.Signals:  # Windows has no SIGHUP
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, forward_signal)


def _discard_closed_terminal_output(descriptors: list[int]) -> None:
    """A write to a closed terminal raises EIO, which would abort the shutdown."""
    for descriptor in descriptors:
        if not os.isatty(descriptor):
            null_descriptor = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_descriptor, descriptor)
            os.close(null_descriptor)
