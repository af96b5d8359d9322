"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DirectoryOption = Annotated[
    Path | None, typer.Option("--dir", help="The workspace directory.", show_default="$PIPELINE_DIR or ./workspace")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
RunOption = Annotated[
    str | None, typer.Option("--run", help="Name of the training run.", show_default="the last finished")
]
