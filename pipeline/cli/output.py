"""Console output: results on standard output, progress and log messages on standard error."""

import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich.console import Console

PROGRESS_LOG_SECONDS = 15  # between progress lines when standard error is not a terminal


# Markup is off, so that brackets in a user's text stay text. Style with `style=` or `rich.text.Text`.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(result, default=str, allow_nan=False))


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[str, float | None], None]]:
    """Show a spinner. Yields a function that sets its text and the estimated seconds left."""
    printed_at = time.monotonic()

    def update(line: str, seconds_left: float | None) -> None:
        nonlocal printed_at
        if seconds_left is not None:
            line += f"  {timedelta(seconds=round(seconds_left))} left"
        spinner.update(line)
        if not stderr.is_terminal and time.monotonic() - printed_at > PROGRESS_LOG_SECONDS:
            printed_at = time.monotonic()
            stderr.print(line)

    with stderr.status(title) as spinner:
        yield update


def format_command_line(command: str, directory: Path | None) -> str:
    """The shell command that runs `command` on the same workspace, even if the environment is not activated."""
    program = ["pipeline"] if shutil.which("pipeline") else [sys.executable, "-m", "pipeline"]
    arguments = [*program, command]
    if directory:
        arguments += ["--dir", str(directory)]
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else None)


def configure_logging() -> None:
    """Print the library's log messages to standard error."""
    for logger in map(logging.getLogger, ("pipeline", "model")):
        logger.setLevel(logging.INFO)
        logger.addHandler(_StderrHandler())
