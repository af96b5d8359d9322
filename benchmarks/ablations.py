"""What each choice of data, training and decoding is worth in SSA, one change at a time.

    python -m benchmarks.ablations train DIRECTORY ARM...   trains each arm, and stores its replies in DIRECTORY
    python -m benchmarks.ablations sheet DIRECTORY FILE     writes the unlabelled replies of all arms as a blind sheet
    python -m benchmarks.ablations score DIRECTORY [FILE]   reads a labelled sheet, and prints the table

Runs have a fixed token count, so any device gives the same comparison. `train` processes can run side by side.
"""

import argparse
import json
import math
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from filelock import FileLock

from pipeline import Bot, Workspace, add_starter, train
from pipeline.chat.bot import REPLY_SAMPLING
from pipeline.evaluation import sheets, ssa
from pipeline.evaluation.adapters import NativeAdapter
from pipeline.store import splits

DEFAULT_OPTIONS = {"preset": "1.5m", "steps": 925, "batch_tokens": 1728}  # a quarter of the demo's tokens
SCORED_DIALOGUE_COUNT = 400


@dataclass(frozen=True)
class Arm:
    """`options` are for `train`, `constants` replace module constants, and each of `samplings` gives a row."""

    options: Mapping[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    samplings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


ARMS = {
    "default": Arm(samplings={"greedy": {"temperature": 0}, "one-sample": {"temperature": 0.3, "best_of": 1}}),
    "less-noise-and-templates": Arm(
        constants={
            "pipeline.training.typos.CLEAN_TURN_PROBABILITY": 0.85,
            "pipeline.training.mixture.TOKEN_FRACTIONS": {
                "original": 0.95,
                "template_dialogues": 0.05,
                "sentences": 0.002,
            },
        }
    ),
    "high-learning-rate": Arm({"learning_rate": 6e-3}),
    "low-copy-weight": Arm(constants={"pipeline.training.runner.COPY_LOSS_WEIGHT": 0.7}),
    "high-copy-weight": Arm(constants={"pipeline.training.runner.COPY_LOSS_WEIGHT": 5.0}),
    "eighth-of-starter": Arm({"data_fraction": 0.125, "steps": 880, "batch_tokens": 1536}),
    "quarter-of-starter": Arm({"data_fraction": 0.25, "steps": 1280, "batch_tokens": 2112}),
    "half-of-starter": Arm({"data_fraction": 0.5, "steps": 1670, "batch_tokens": 2688}),
    "half-of-starter-small": Arm({"preset": "small", "data_fraction": 0.5, "steps": 1330, "batch_tokens": 2112}),
}


def prepare_workspace(directory: Path, name: str) -> Workspace:
    """A copy of one workspace with the starter, so that arms can train at the same time."""
    with FileLock(directory / "starter.lock"):
        if not (directory / "starter").exists():
            add_starter(Workspace(directory / "starter"))
        shutil.copytree(directory / "starter", directory / name, dirs_exist_ok=True)
    return Workspace(directory / name)


def compute_reply_bits_per_byte(adapter: NativeAdapter, workspace: Workspace) -> float:
    """On the same validation dialogues for every arm."""
    dialogues = list(islice(splits.iter_dialogues(workspace, "val"), SCORED_DIALOGUE_COUNT))
    items = [(turns[:index], turns[index]) for turns in dialogues for index in range(1, len(turns), 2)]
    log_probability = sum(adapter.score_replies(context, [reply])[0] for context, reply in items)
    return -log_probability / math.log(2) / sum(len(reply.encode()) for _, reply in items)


def train_arm(directory: Path, name: str, arm: Arm, chat_set: str) -> None:
    workspace = prepare_workspace(directory, name)
    options = {**DEFAULT_OPTIONS, **arm.options}
    with ExitStack() as patches:
        for target, value in arm.constants.items():
            patches.enter_context(patch(target, value))
        run = train(workspace, **options)
    adapter = NativeAdapter(Bot.load(run.checkpoint))
    bits_per_byte = compute_reply_bits_per_byte(adapter, workspace)
    chats = [chat.turns for chat in ssa.load_chats(chat_set)]
    for sampling_name, settings in {"": {}, **arm.samplings}.items():
        adapter.sampling = REPLY_SAMPLING.with_overrides(seed=0, **settings)
        result = {"bits_per_byte": bits_per_byte, "replies": [reply.text for reply in adapter.generate_replies(chats)]}
        row_name = f"{name}.{sampling_name}".rstrip(".")
        (directory / f"{row_name}.{chat_set}.json").write_text(json.dumps(result), encoding="utf-8")
    print(f"{name}: {bits_per_byte:.4f} bits per byte, {run.tokens:,} tokens, {run.seconds:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["train", "sheet", "score"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("arguments", nargs="*", metavar="ARM_OR_FILE")
    parser.add_argument("--chats", choices=ssa.CHAT_SETS, default="tuning")
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    if args.action == "train":
        for name in args.arguments or ARMS:
            train_arm(args.directory, name, ARMS[name], args.chats)
        return
    label_workspace = Workspace(args.directory / "labels")
    chats = ssa.load_chats(args.chats)
    suffix = f".{args.chats}.json"
    paths = sorted(args.directory.glob(f"*{suffix}"))
    results = {path.name.removesuffix(suffix): json.loads(path.read_bytes()) for path in paths}
    if args.action == "sheet":
        items = ssa.find_unlabelled(label_workspace, chats, [result["replies"] for result in results.values()])
        sheets.write_sheet(label_workspace, args.arguments[0], items)
        return
    for sheet_path in args.arguments:
        sheets.read_sheet(label_workspace, sheet_path)
    for name, result in results.items():
        metrics = ssa.score_ssa(label_workspace, chats, result["replies"])
        cells = [f"{key} {100 * metric.value:.1f}" for key, metric in metrics.items() if metric]
        print(name, f"bits per byte {result['bits_per_byte']:.3f}", *cells, sep=" | ")


if __name__ == "__main__":
    main()
