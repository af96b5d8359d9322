"""`pipeline report`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.options import DirectoryOption, JsonOption, RunOption
from pipeline.cli.output import print_json, stderr, stdout
from pipeline.workspace import Workspace
lazy from pipeline.report import write_report


def run_report_command(
    path: Annotated[Path, typer.Option("--out", help="The HTML file to write.")] = Path("report.html"),
    run: RunOption = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one self-contained HTML page on the corpus, its cost, and the training runs.

    Example: pipeline report --out report.html
    """
    with stderr.status("Writing the report"):
        report_path = write_report(Workspace(directory), path, run)
    if as_json:
        print_json({"out": report_path})
    else:
        stdout.print(f"Wrote {report_path}.")
