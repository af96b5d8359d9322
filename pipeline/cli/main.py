"""The `pipeline` command."""

import atexit
import gc
import io
import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from model.errors import ModelError
from pipeline.cli.chat import run_chat_command, run_complete_command
from pipeline.cli.compare import run_compare_command
from pipeline.cli.demo import run_demo_command
from pipeline.cli.dialogues import dialogues_app
from pipeline.cli.evaluate import run_eval_command
from pipeline.cli.export import run_export_command
from pipeline.cli.generate import run_generate_command, run_prompts_command
from pipeline.cli.import_ import run_import_command
from pipeline.cli.output import configure_logging, stderr
from pipeline.cli.report import run_report_command
from pipeline.cli.serve import run_serve_command
from pipeline.cli.signals import forward_termination_signals
from pipeline.cli.status import run_status_command
from pipeline.cli.train import run_presets_command, run_train_command
from pipeline.cli.vocab import run_audit_vocab_command, vocab_app
from pipeline.errors import PipelineError, format_error
lazy from prompts import PromptError
lazy from vocab.errors import WordListError


def _set_output_encoding() -> None:
    # A pipe on Windows has a code page that cannot hold most users' text.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")


def _print_version(requested: bool) -> None:
    if requested:
        print(f"plainchat {version('plainchat')}")
        raise typer.Exit


def _initialize_app(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    _set_output_encoding()


app = typer.Typer(
    callback=_initialize_app,
    help="From a word list and a few dollars to a small English chat model. Start with: pipeline demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

# --help lists the commands in this order.
app.command("demo")(run_demo_command)
app.command("generate")(run_generate_command)
app.command("prompts")(run_prompts_command)
app.command("status")(run_status_command)
app.command("audit-vocab")(run_audit_vocab_command)
app.command("import")(run_import_command)
app.command("train")(run_train_command)
app.command("presets")(run_presets_command)
app.command("chat")(run_chat_command)
app.command("complete")(run_complete_command)
app.command("eval")(run_eval_command)
app.command("compare")(run_compare_command)
app.command("export")(run_export_command)
app.command("serve")(run_serve_command)
app.command("report")(run_report_command)
app.add_typer(vocab_app, name="vocab")
app.add_typer(dialogues_app, name="dialogues")


def main() -> None:
    gc.set_threshold(100_000)  # imports allocate many long-lived objects
    atexit.register(gc.freeze)  # the last collection would only delay the exit
    configure_logging()
    forward_termination_signals()
    try:
        app(prog_name="pipeline")
    except (PipelineError, ModelError, WordListError, PromptError, OSError) as error:
        stderr.print(f"Error: {format_error(error)}", style="red")
        sys.exit(1)
