"""Validation loss on replies with one part of the training recipe removed or changed.

    python -m benchmarks.training_ablations FILE --preset small --epochs 2 --variants default no-copy-head
    python -m benchmarks.training_ablations FILE --preset 16m --epochs 16 --dropout 0.1 --decay-per-epoch 1.9

Without depth growth, the run is shortened to the same compute. Sampled softmax is used only on a CPU.
"""

import argparse
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.training_speed import VALIDATION_ROWS, VALIDATION_TOKENS, load_dialogues
from model.config import Config
from model.data.datasets import DialogueDataset
from model.gpt import GPT
from model.tokenizer import Tokenizer
from model.training.devices import choose_device
from model.training.recipe import Recipe
from model.training.schedules import estimate_relative_cost
from model.training.trainer import Stage, Trainer
from model.training.validation import Validator
from pipeline.training.mixture import SFT_FRACTION

PATCH_BY_VARIANT: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "default": nullcontext,
    "no-depth-growth": nullcontext,
    "no-copy-head": lambda: patch("model.training.trainer.initialize_copy_head"),
    "no-svd-embedding": lambda: patch("model.training.trainer.initialize_embedding"),
    "no-sampled-softmax": lambda: patch("model.training.step.MIN_SAMPLED_VOCAB_SIZE", math.inf),
    "refresh-every-10": lambda: patch("model.training.optimizer.get_refresh_interval", lambda step, device: 10),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="dialogues")
    parser.add_argument("--preset", default="small")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--variants", nargs="+", choices=PATCH_BY_VARIANT, default=["default"])
    parser.add_argument("--epochs", type=float, nargs="+", default=[2])
    parser.add_argument("--dropout", type=float, nargs="+", default=[None])
    parser.add_argument("--decay-per-epoch", type=float, nargs="+", default=[None], help="rate * weight decay * steps")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    device_config = choose_device(arguments.device)
    train_dialogues, val_dialogues = load_dialogues(arguments.file)
    tokenizer = Tokenizer.train(turn for turns in train_dialogues for turn in turns)
    config = Config.preset(arguments.preset, vocab_size=tokenizer.vocab_size)
    train = DialogueDataset(train_dialogues, tokenizer, config.context, replies_only=False)
    val = DialogueDataset(val_dialogues, tokenizer, config.context)
    stages = [Stage("pretrain", [(train, 1)], end_fraction=1 - SFT_FRACTION), Stage("sft", [(train.replies(), 1)])]
    validator = Validator([val], VALIDATION_TOKENS)
    print(f"{arguments.preset}, {train.tokens:,} tokens, {device_config}")

    grid = product(arguments.variants, arguments.epochs, arguments.dropout, arguments.decay_per_epoch, arguments.seeds)
    for variant, epochs, dropout, decay_per_epoch, seed in grid:
        recipe = Recipe.choose(config, train.tokens, passes=epochs, device=device_config, seed=seed)
        if variant == "no-depth-growth":
            steps = round(recipe.steps * estimate_relative_cost(config, recipe.full_depth_at))
            recipe = replace(recipe, steps=steps, full_depth_at=0.0)
        if dropout is not None:
            recipe = replace(recipe, dropout=dropout)
        if decay_per_epoch is not None:
            recipe = replace(recipe, weight_decay=decay_per_epoch * epochs / (recipe.rate * recipe.steps))
        torch.manual_seed(seed)
        model = GPT(config)
        with PATCH_BY_VARIANT[variant]():
            result = Trainer(model, stages, val, recipe, device=device_config).run()
        val_loss, _ = validator.evaluate(model.to(device_config.device).loss, device_config, VALIDATION_ROWS)
        print(
            f"{variant}, {epochs:g} epochs, {recipe.steps} steps, dropout {recipe.dropout:g}, decay per epoch "
            f"{recipe.rate * recipe.weight_decay * recipe.steps / epochs:.2f}, seed {seed}: "
            f"val_loss {val_loss:.4f} in {result.seconds:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
