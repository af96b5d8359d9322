"""`pipeline export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.options import DirectoryOption, JsonOption, RunOption
from pipeline.cli.output import print_json, stderr, stdout
from pipeline.errors import PipelineError
from pipeline.workspace import Workspace
lazy from pipeline.export.dataset import export_data
lazy from pipeline.export.model import export_model


def run_export_command(
    format: Annotated[
        Literal["hf", "gguf", "jsonl", "parquet", "dataset"],
        typer.Option(case_sensitive=False, help="hf and gguf write the model; the others write the kept data."),
    ],
    path: Annotated[Path, typer.Option("--out", help="A directory for hf and dataset, otherwise a file.")],
    quant: Annotated[
        Literal["f16", "q8_0"] | None,
        typer.Option(case_sensitive=False, help="The type of the weights, for gguf.", show_default="f16"),
    ] = None,
    license: Annotated[
        str | None, typer.Option(metavar="ID", help="The licence in the model card, such as mit, for hf.")
    ] = None,
    data: Annotated[
        Literal["dialogues", "template_dialogues", "sentences", "passages"] | None,
        typer.Option(help="Which kept text to write.", show_default="dialogues, if there are any; all for dataset"),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file that is not an earlier export, for data formats.")
    ] = False,
    run: RunOption = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the model for transformers, llama.cpp or Ollama, or write the kept data.

    Example: pipeline export --format gguf --out model.gguf
    """
    restricted_options = {
        "--license": (license, ["hf"]),
        "--quant": (quant, ["gguf"]),
        "--data": (data, ["jsonl", "parquet", "dataset"]),
        "--overwrite": (overwrite, ["jsonl", "parquet", "dataset"]),
        "--run": (run, ["hf", "gguf"]),
    }
    for option, (value, formats) in restricted_options.items():
        if value and format not in formats:
            raise PipelineError(f"{option} is for --format {' or '.join(formats)}. Omit it.")
    result: dict[str, object]
    with stderr.status("Exporting"):
        if format == "hf" or format == "gguf":
            files = export_model(Workspace(directory), path, format, run, quant or "f16", license=license)
            result = {"files": files}
            message = "\n".join(f"Wrote {file}" for file in files)
        else:
            row_count = export_data(Workspace(directory), path, format, data, overwrite=overwrite)
            result = {"rows": row_count}
            message = f"Wrote {row_count:,} rows to {path}."
    if as_json:
        print_json({"out": path, **result})
    else:
        stdout.print(message)
