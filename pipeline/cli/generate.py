"""The `generate` and `prompts` commands."""

import shutil
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.options import DirectoryOption, JsonOption
from pipeline.cli.output import print_json, show_progress, stderr, stdout
from pipeline.errors import PipelineError
from pipeline.generation.endpoint import DEEPSEEK_URL, DEFAULT_MODEL, Endpoint
from pipeline.generation.options import DEFAULT_TIMEOUT_SECONDS, Order, Progress
from pipeline.workspace import Workspace
lazy from pipeline.cli.status import print_status
lazy from pipeline.generation import runner
lazy from pipeline.generation.preview import Preview, preview
lazy from pipeline.starter import add_starter
lazy from pipeline.summary import Status, status
lazy from prompts import list_editable_files

KIND_LABELS = {"dialogues": "dialogues", "exchanges": "dialogue templates", "sentences": "sentence templates"}
STARTER_PARAMETERS = ("starter", "only", "directory", "as_json")


def run_generate_command(
    context: typer.Context,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="Cumulative spending limit in USD, across all runs.")
    ] = None,
    starter: Annotated[
        bool, typer.Option("--starter", help="Add the bundled, model-written responses at no cost.")
    ] = False,
    only: Annotated[
        Literal["templates", "dialogues"] | None, typer.Option(help="Generate only this kind of text.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the first prompt and the estimates. Send nothing.")
    ] = False,
    now: Annotated[
        bool, typer.Option("--now", help="Also send during DeepSeek's peak hours, at twice the price.")
    ] = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Continue even if the pilot batch (3% of the budget) has a low yield.")
    ] = False,
    base_url: Annotated[str, typer.Option(help="URL of an OpenAI-compatible API.")] = DEEPSEEK_URL,
    model: Annotated[str, typer.Option(help="Name of the model that writes the text.")] = DEFAULT_MODEL,
    price: Annotated[
        str | None, typer.Option(metavar="IN,CACHED,OUT", help="USD per million input, cached and output tokens.")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="Environment variable with the server's API key.")
    ] = None,
    requests: Annotated[
        int | None, typer.Option(help="Cumulative limit on answered requests, across all runs.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Maximum requests in flight.", show_default="256; 4 if free")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Timeout for one request, in seconds.")] = DEFAULT_TIMEOUT_SECONDS,
    prompt_style: Annotated[
        Literal["batch", "single"] | None,
        typer.Option(
            help="Ask for 40 dialogues per request, or for one, which suits small models.",
            show_default="single for a local server with no price, else batch",
        ),
    ] = None,
    no_balance_check: Annotated[
        bool,
        typer.Option("--no-balance-check", help="Ignore the DeepSeek account balance, if other programs use it too."),
    ] = False,
    scenes: Annotated[Path | None, typer.Option(help="File of custom scenes, one per line.")] = None,
    prompts: Annotated[Path | None, typer.Option(help="Directory of custom prompts: see `pipeline prompts`.")] = None,
    backup: Annotated[
        Path | None, typer.Option(help="Directory to back up responses to, and restore them from.")
    ] = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Generate templates and dialogues with an LLM API, then filter and expand them.

    Example: pipeline generate --budget 10
    """
    workspace = Workspace(directory)
    if starter:
        _reject_api_options(context)
        print_status(load_starter(workspace, only), as_json)
        return

    endpoint = Endpoint(base_url=base_url, model=model, price=price, api_key_env=api_key_env)
    if not dry_run:  # report a missing price or API key before a missing --budget
        endpoint.get_price_schedule()
        endpoint.get_api_key()
    order = Order(
        budget=budget,
        requests=requests,
        endpoint=endpoint,
        only=only,
        now=now,
        keep_going=keep_going,
        concurrency=concurrency,
        timeout=timeout,
        prompts=prompts,
        scenes=scenes,
        backup=backup,
        prompt_style=prompt_style,
        check_balance=not no_balance_check,
    )
    _warn_about_unused_options(order, dry_run)
    if dry_run:
        estimate = preview(workspace, order)
        if as_json:
            print_json(asdict(status(workspace)) | {"plan": asdict(estimate)})
        else:
            _print_preview(estimate)
        return

    order = replace(order, now=now or _confirm_peak_pricing(order))
    with show_progress("Starting") as update:
        summary = runner.generate(workspace, order, lambda state: update(_format_progress(state), state.seconds_left))
    print_status(summary, as_json)


def run_prompts_command(directory: Annotated[Path, typer.Argument(help="Output directory.")]) -> None:
    """Copy the prompts and scenes to a directory, to edit and pass to `generate --prompts`.

    Example: pipeline prompts my-prompts
    """
    directory.mkdir(parents=True, exist_ok=True)
    missing_files = [path for path in list_editable_files() if not (directory / path.name).exists()]
    for path in missing_files:
        shutil.copyfile(path, directory / path.name)
    stdout.print(
        f"Wrote {len(missing_files)} files and replaced none. Edit them, then pass to `generate`: --prompts {directory}"
    )


def load_starter(workspace: Workspace, only: Literal["templates", "dialogues"] | None = None) -> Status:
    stderr.print("Filtering and expanding the starter responses, which are model-written.")
    with stderr.status("Filtering"):
        return add_starter(workspace, only)


def _reject_api_options(context: typer.Context) -> None:
    flags = [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name
        and parameter.name not in STARTER_PARAMETERS
        and (source := context.get_parameter_source(parameter.name))
        and source.name == "COMMANDLINE"
    ]
    if flags:
        raise PipelineError(
            f"--starter cannot be combined with {', '.join(flags)}: it adds fixed text and sends no requests. "
            "Run it separately."
        )


def _warn_about_unused_options(order: Order, dry_run: bool) -> None:
    schedule = order.endpoint.get_price_schedule()
    warnings = []
    if order.now and schedule.peak == schedule.off_peak:
        warnings.append("--now has no effect: the price is the same at every hour.")
    if not order.check_balance and not order.endpoint.bills_as_deepseek:
        warnings.append("--no-balance-check has no effect: only a DeepSeek balance is checked.")
    if order.budget is not None and order.is_free:
        warnings.append("--budget has no effect: the price is 0.")
    if order.backup and dry_run:
        warnings.append("--backup has no effect with --dry-run: the estimates exclude any spend that only it records.")
    for warning in warnings:
        stderr.print(warning, style="yellow")


def _confirm_peak_pricing(order: Order) -> bool:
    now = time.time()
    wait_seconds = order.endpoint.get_price_schedule().find_off_peak_start(now, order.timeout) - now
    if not (wait_seconds and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    return typer.confirm(f"The price halves in {wait_seconds / 60:.0f} minutes. Pay the peak price now?", err=True)


def _format_progress(state: Progress) -> str:
    counts = f"{state.kept:,} kept  {state.rejected:,} rejected  {state.in_flight} in flight"
    return f"{state.done:.0%}  ${state.spent_usd:.4f} spent  {counts}"


def _print_preview(estimate: Preview) -> None:
    price = estimate.price
    stdout.print(
        f"--- System prompt (identical in every request, so the server caches it) ---\n{estimate.system_prompt}\n"
    )
    stdout.print(f"--- First request ---\n{estimate.user_prompt}\n\n--- Estimates (nothing was sent) ---")
    stdout.print(f"Spend      ${estimate.to_spend_usd:.2f} on about {estimate.requests:,} requests")
    stdout.print(f"Price      ${price.input} input, ${price.cached} cached, ${price.output} output, per million tokens")
    stdout.print(
        "Output     " + ", ".join(f"{fraction:.0%} {KIND_LABELS[kind]}" for kind, fraction in estimate.shares.items())
    )
    if estimate.dialogue_tokens:
        rate = f", {estimate.tokens_per_usd:,.0f} per dollar" if estimate.tokens_per_usd else ""
        stdout.print(f"Yield      {estimate.dialogue_tokens:,} kept dialogue tokens{rate}")
    wait_minutes = estimate.starts_in_seconds / 60
    wait = f", after waiting {wait_minutes:.0f} minutes for off-peak prices" if wait_minutes else ""
    stdout.print(f"Time       about {estimate.minutes:.0f} minutes{wait}")
