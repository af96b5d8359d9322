"""Time to the GPT-2 baseline's validation loss, with the same tokenizer, text, validation set and precision.

    python -m benchmarks.training_speed FILE --preset 16m --batch-tokens 4096 --rates 5e-4 1e-3 2e-3

The baseline's time excludes its compilation and validations. plainchat runs its default recipe for each of --epochs,
until one reaches the baseline's loss. Its time includes initialization, validations and any compilation.
--step-time measures a full-depth step, an eigenbasis refresh and the data loader instead.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import torch

from benchmarks.nanogpt import VALIDATION_ROWS, BaselineResult, train_baseline
from model.config import Config
from model.data.dataloader import DataLoader, DataLoaderState
from model.data.datasets import DialogueDataset, TextDataset
from model.gpt import GPT
from model.tokenizer import Tokenizer
from model.training.devices import DTYPE_NAMES, DeviceConfig, choose_device
from model.training.recipe import Recipe
from model.training.step import StepSettings, TrainStep
from model.training.trainer import Trainer
from model.training.validation import Validator
from pipeline.readers import read_file

DTYPE_BY_NAME = {name: dtype for dtype, name in DTYPE_NAMES.items()}
VALIDATION_INTERVAL = 20
VALIDATION_TOKENS = 60_000
LOADER_BATCH_ROWS = 32
LOADER_BATCH_COUNT = 300

type Dialogues = list[tuple[str, ...]]


def load_dialogues(path: Path) -> tuple[Dialogues, Dialogues]:
    """Return the training and validation splits of the file's distinct dialogues."""
    dialogues = list(dict.fromkeys(record for record in read_file(path) if type(record) is tuple))
    val_dialogues = dialogues[::VALIDATION_INTERVAL]
    del dialogues[::VALIDATION_INTERVAL]
    return dialogues, val_dialogues


def measure_seconds(function: Callable[[], object], count: int, device_config: DeviceConfig) -> float:
    """Return the mean seconds of a call, including the work that it queues on the device."""
    torch.zeros(1, device=device_config.device).item()
    start_time = time.perf_counter()
    for _ in range(count):
        function()
    torch.zeros(1, device=device_config.device).item()
    return (time.perf_counter() - start_time) / count


def report_step_time(config: Config, dataset: DialogueDataset, device_config: DeviceConfig, recipe: Recipe) -> None:
    batches = DataLoader([(dataset, 1)], seed=0).iter_batches(LOADER_BATCH_ROWS, DataLoaderState())
    start_time = time.process_time()
    token_count = sum(int(next(batches)[0].document_ids.count_nonzero()) for _ in range(LOADER_BATCH_COUNT))
    print(f"data loader: {token_count / (time.process_time() - start_time):,.0f} tokens/s")

    batch, _ = next(DataLoader([(dataset, 1)], seed=0).iter_batches(recipe.batch // config.context, DataLoaderState()))
    train_step = TrainStep(GPT(config), device_config, recipe)
    run_step = partial(train_step.step, batch, StepSettings())
    first_step_seconds = measure_seconds(run_step, 1, device_config)
    train_step.optimizer.refresh_bases()
    refresh_seconds = measure_seconds(train_step.optimizer.refresh_bases, 2, device_config)
    step_seconds = measure_seconds(run_step, 100 if device_config.is_asynchronous else 5, device_config)
    print(
        f"first step {first_step_seconds:.1f} s, then {1000 * step_seconds:.1f} ms "
        f"({recipe.batch / step_seconds:,.0f} tokens/s); refresh {1000 * refresh_seconds:.0f} ms"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="dialogues")
    parser.add_argument("--preset", default="16m")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=DTYPE_BY_NAME, help="default: the device's")
    parser.add_argument("--steps", type=int, default=2000, help="of the baseline")
    parser.add_argument("--batch-tokens", type=int, default=4096, help="of the baseline and of --step-time")
    parser.add_argument("--rates", type=float, nargs="*", default=[5e-4, 1e-3, 2e-3], help="of the baseline")
    parser.add_argument("--dropouts", type=float, nargs="+", default=[0.0], help="of the baseline")
    parser.add_argument("--eager-baseline", action="store_true")
    parser.add_argument("--epochs", type=float, nargs="*", default=[0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4])
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help="plainchat; default: by its recipe")
    parser.add_argument("--step-time", action="store_true")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    device_config = choose_device(arguments.device)
    device_config = replace(device_config, dtype=DTYPE_BY_NAME.get(arguments.precision, device_config.dtype))
    train_dialogues, val_dialogues = load_dialogues(arguments.file)
    train_texts = ["\n".join(turns) for turns in train_dialogues]
    tokenizer = Tokenizer.train(train_texts)
    config = Config.preset(arguments.preset, vocab_size=tokenizer.vocab_size)
    train = TextDataset.from_texts(train_texts, tokenizer, config.context)
    val = TextDataset.from_texts(["\n".join(turns) for turns in val_dialogues], tokenizer, config.context)
    validator = Validator([val], VALIDATION_TOKENS)
    overrides = {} if arguments.compile is None else {"compiled": arguments.compile}
    print(f"{arguments.preset}, {train.tokens:,} tokens, {device_config}, {torch.get_num_threads()} threads")
    if arguments.step_time:
        dataset = DialogueDataset(train_dialogues, tokenizer, config.context, replies_only=False)
        recipe = Recipe(steps=1, batch=arguments.batch_tokens, rate=1e-3, **overrides)
        report_step_time(config, dataset, device_config, recipe)
        return

    baselines: list[BaselineResult] = []
    for dropout, learning_rate in product(arguments.dropouts, arguments.rates):
        baselines.append(
            train_baseline(
                config,
                train,
                validator,
                device_config,
                steps=arguments.steps,
                batch_tokens=arguments.batch_tokens,
                learning_rate=learning_rate,
                dropout=dropout,
                compiled=not arguments.eager_baseline,
            )
        )
        print(f"baseline, learning rate {learning_rate:g}, dropout {dropout:g}: {baselines[-1]}", flush=True)
    best_baseline = min(baselines, key=lambda result: result.val_loss, default=None)

    for epochs in arguments.epochs:
        recipe = Recipe.choose(config, train.tokens, passes=epochs, device=device_config, **overrides)
        torch.manual_seed(0)
        model = GPT(config)
        steps = []
        result = Trainer(model, train, val, recipe, device=device_config, on_step=steps.append).run()
        val_loss, _ = validator.evaluate(model.to(device_config.device).loss, device_config, VALIDATION_ROWS)
        print(
            f"plainchat, {epochs:g} epochs, {recipe.steps} steps, compiled={recipe.compiled}: val_loss {val_loss:.4f} "
            f"in {result.seconds:.2f} s, of which {steps[0].seconds:.2f} s up to the end of the first step",
            flush=True,
        )
        if best_baseline and val_loss <= best_baseline.val_loss:
            print(f"Reached the baseline's loss in {result.seconds / best_baseline.seconds:.2f} of its time.")
            break


if __name__ == "__main__":
    main()
