"""SIGTERM and SIGHUP stop a command as Ctrl-C does."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pipeline

pytestmark = pytest.mark.skipif(os.name == "nt", reason="POSIX signals")

TRAIN_SCRIPT = """
import os, signal, sys
from model.config import PRESETS, Config
from model.training.step import TrainStep
from pipeline.cli.main import main

PRESETS["mini"] = Config(layers=1, width=16, heads=2, mlp=32, vocab_size=300, context=64)
original_step, step_count = TrainStep.step, 0

def run_step(*arguments):
    global step_count
    step_count += 1
    if step_count == 3:
        {action}
    return original_step(*arguments)

{setup}
TrainStep.step = run_step
sys.argv[1:] = "train --preset mini --steps 30 --seed 1 --device cpu --json".split()
main()
"""
CASES = {
    "SIGTERM in a background job": (
        "signal.signal(signal.SIGINT, signal.SIG_IGN)",
        "signal.raise_signal(signal.SIGTERM)",
    ),
    "SIGHUP twice from a closed terminal": (
        "signal.signal(signal.SIGHUP, signal.SIG_DFL); controller, terminal = os.openpty(); os.dup2(terminal, 2)",
        "os.close(controller); signal.raise_signal(signal.SIGHUP); signal.raise_signal(signal.SIGHUP)",
    ),
}


def run_script(script, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | environment
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=280)


@pytest.mark.parametrize("case", CASES)
def test_train_saves_its_state_and_resumes(v1_workspace, case):
    setup, action = CASES[case]
    result = run_script(TRAIN_SCRIPT.format(setup=setup, action=action), PIPELINE_DIR=str(v1_workspace.root))
    assert result.returncode == 130, result.stderr
    steps = []
    pipeline.train(v1_workspace, "mini", steps=30, seed=1, device="cpu", on_step=steps.append)
    assert steps[0].step == 13 + 3 + 1


def test_sighup_stays_ignored_under_nohup():
    script = """
import signal
from pipeline.cli.signals import forward_termination_signals
signal.signal(signal.SIGHUP, signal.SIG_IGN)
forward_termination_signals()
signal.raise_signal(signal.SIGHUP)
print("running", flush=True)
signal.raise_signal(signal.SIGTERM)
"""
    result = run_script(script)
    assert (result.stdout, result.returncode) == (b"running\n", -signal.SIGINT)
