"""`pipeline train` and `pipeline presets`."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any

import typer
lazy from rich.table import Column, Table

from model.config import PRESETS, Config
from model.errors import ModelError
from pipeline.cli.options import DirectoryOption, JsonOption
from pipeline.cli.output import format_command_line, print_json, show_progress, stderr, stdout
from pipeline.workspace import Workspace
lazy from model.checkpoint import SFT_STAGE
lazy from model.training import distributed
lazy from model.training.state import Step
lazy from pipeline.cli.evaluate import print_scorecard
lazy from pipeline.evaluation.runner import evaluate
lazy from pipeline.training.runner import train

# The time reserved for the scorecard is this fraction of --minutes, up to the maximum.
SCORECARD_TIME_FRACTION = 0.05
MAX_SCORECARD_SECONDS = 20
MIN_MINUTES_FOR_SCORECARD = 3
MIN_PROGRESS_FOR_ESTIMATE = 0.01
EXPERIMENT_PANEL = "Experiments"
OPTION_PARAMETERS = (
    *("preset", "minutes", "passes", "steps", "device", "seed", "vocab_size"),
    *("learning_rate", "batch_tokens", "layers", "width", "context", "data_fraction"),
)
OPTION_BY_PARAMETER = {name: f"--{name.replace('_', '-')}" for name in OPTION_PARAMETERS} | {"rate": "--learning-rate"}


def _build_experiment_option(help_text: str, default_text: str) -> Any:
    return typer.Option(help=help_text, show_default=default_text, rich_help_panel=EXPERIMENT_PANEL)


def run_train_command(
    preset: Annotated[str | None, typer.Option(help=f"Model size: {', '.join(PRESETS)}.", show_default="16m")] = None,
    minutes: Annotated[
        float | None,
        typer.Option(help="Wall-clock limit in minutes.", show_default="20 tokens per parameter, 1 to 4 epochs"),
    ] = None,
    passes: Annotated[float | None, typer.Option(help="Number of epochs, instead of --minutes.")] = None,
    steps: Annotated[int | None, typer.Option(help="Number of optimizer steps, instead of --minutes.")] = None,
    from_run: Annotated[
        str | None,
        typer.Option("--from", metavar="RUN", help="Start a new run from this run's weights and tokenizer."),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    seed: Annotated[int, typer.Option(help="Seed for the initial weights and the data order.")] = 0,
    run_name: Annotated[
        str | None, typer.Option("--run", help="Name of this run.", show_default="the preset's name")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FILE", help="An existing tokenizer.json, or a Hugging Face hub name.")
    ] = None,
    vocab_size: Annotated[
        int | None,
        typer.Option(min=1, help="Vocabulary size of the tokenizer to train.", show_default="at most the preset's"),
    ] = None,
    scorecard: Annotated[bool, typer.Option(help="Evaluate the model with the short scorecard at the end.")] = True,
    learning_rate: Annotated[float | None, _build_experiment_option("Peak learning rate.", "from the width")] = None,
    batch_tokens: Annotated[int | None, _build_experiment_option("Tokens per step.", "from the run's length")] = None,
    layers: Annotated[int | None, _build_experiment_option("Number of transformer blocks.", "the preset's")] = None,
    width: Annotated[int | None, _build_experiment_option("Hidden size.", "the preset's")] = None,
    context: Annotated[int | None, _build_experiment_option("Maximum sequence length.", "the preset's")] = None,
    data_fraction: Annotated[float | None, _build_experiment_option("Fraction of the training split.", "1")] = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the tokenizer, pretrain, and fine-tune on the dialogues. The same command resumes an interrupted run.

    Example: pipeline train --preset small --minutes 15
    """
    start_time = time.monotonic()
    workspace = Workspace(directory)
    scorecard = scorecard and not as_json and (minutes is None or minutes >= MIN_MINUTES_FOR_SCORECARD)
    reserved_seconds = 0.0
    if scorecard and minutes:
        reserved_seconds = min(MAX_SCORECARD_SECONDS, SCORECARD_TIME_FRACTION * 60 * minutes)
    with show_training_progress() as on_step:
        stderr.quiet = distributed.get_rank() > 0
        run = train(
            workspace,
            preset,
            minutes=minutes,
            passes=passes,
            steps=steps,
            device=device,
            seed=seed,
            name=run_name,
            from_run=from_run,
            tokenizer=tokenizer,
            vocab_size=vocab_size,
            learning_rate=learning_rate,
            batch_tokens=batch_tokens,
            layers=layers,
            width=width,
            context=context,
            data_fraction=data_fraction,
            on_step=on_step,
            spent_seconds=time.monotonic() - start_time + reserved_seconds,
        )
    if distributed.get_rank() > 0:
        return
    if as_json:
        print_json(run.to_dict())
        return
    stdout.print(f"Validation loss {run.val_loss:.3f} ({run.val_bpb:.3f} bits per byte) at step {run.step:,}.")
    stdout.print(f"The run {run.name} is in {run.checkpoint}")
    if scorecard:
        with stderr.status("Evaluating"):
            results = evaluate(workspace, run.name, short=True)
        print_scorecard(results)
    stdout.print(f"Next: {format_command_line('chat' if run.stage == SFT_STAGE else 'complete', directory)}")


@contextmanager
def show_training_progress() -> Iterator[Callable[[Step], None]]:
    """Yield a step callback that shows the progress and prints each validation. Also reports Ctrl-C and errors."""
    first_step: Step | None = None  # the speed is measured from here, which excludes the start-up

    def on_step(step: Step) -> None:
        nonlocal first_step
        first_step = first_step or step
        line = f"{step.done:4.0%}  {step.stage}  step {step.step:,}  loss {step.loss:.3f}"
        progress = step.done - first_step.done
        seconds_left = None
        if progress > MIN_PROGRESS_FOR_ESTIMATE:
            seconds_left = (step.seconds - first_step.seconds) * (1 - step.done) / progress
        update_progress(line, seconds_left)
        if step.val_loss is not None:
            stderr.print(f"{line}  validation loss {step.val_loss:.3f}")

    try:
        with show_progress("Preparing") as update_progress:
            yield on_step
    except KeyboardInterrupt:
        stderr.print("Stopped. Run the same command to resume.")
        raise typer.Exit(130) from None
    except ModelError as error:
        raise ModelError(_substitute_options(str(error))) from error


def _substitute_options(message: str) -> str:
    """Replace the parameter names in a `ModelError` message with the options that set them."""
    return re.sub(r"`(\w+)`", lambda match: OPTION_BY_PARAMETER.get(match[1], match[1]), message)


def run_presets_command(as_json: JsonOption = False) -> None:
    """List the model sizes, with the minimum memory for training each.

    Example: pipeline presets
    """
    if as_json:
        print_json({name: _describe_preset(config) for name, config in PRESETS.items()})
        return
    titles = ("Parameters", "Layers", "Width", "Heads", "Vocabulary", "Context", "Memory")
    table = Table("Preset", *(Column(title, justify="right") for title in titles), box=None, pad_edge=False)
    for name, config in PRESETS.items():
        dimensions = (config.layers, config.width, config.heads, config.vocab_size, config.context)
        dimension_cells = [f"{dimension:,}" for dimension in dimensions]
        table.add_row(
            name, f"{config.params / 1e6:,.2f}M", *dimension_cells, f"{config.training_bytes() / 1e9:,.2f} GB"
        )
    stdout.print(table, soft_wrap=False)


def _describe_preset(config: Config) -> dict[str, float]:
    return asdict(config) | {"params": config.params, "training_bytes": config.training_bytes()}
