"""The training runs of a workspace: one directory each, with a `run.json` record beside the checkpoint."""

import json
import logging
import re
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

lazy from pydantic_core import SchemaValidator, core_schema

from model.atomic_io import write_text_atomically
from pipeline.errors import PipelineError
from pipeline.workspace import Workspace
lazy from model.checkpoint import reject_newer_format

RUN_RECORD_FILE = "run.json"
OPTIONAL_KEYS = ("version", "config", "wordlist", "data")
LABEL_BY_SETTING = {"corpus": "text or word list", "parent": "--from", "parent_weights": "the weights of --from"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidationPoint:
    """One validation. Steps, tokens and seconds count from the start of the run."""

    stage: str
    step: int
    tokens: int
    seconds: float
    train_loss: float
    val_loss: float


@dataclass(frozen=True)
class Run:
    """`stage`, `step`, `val_loss` and `val_bpb` are the checkpoint's. `step` is 0 until there is one."""

    directory: Path
    preset: str
    params: int
    settings: dict[str, Any] = field(default_factory=dict)  # the requested options and the corpus fingerprint
    recipe: dict[str, Any] = field(default_factory=dict)  # the fields of `Recipe`
    device: str = ""
    finished: bool = False
    updated: float = 0.0  # Unix time
    stage: str = ""
    step: int = 0
    val_loss: float | None = None
    val_bpb: float | None = None
    tokens: int = 0
    seconds: float = 0.0
    history: tuple[ValidationPoint, ...] = ()
    # The remaining fields are empty for a run started by version 0.2.0 or earlier.
    version: str = ""  # of the package that started the run
    config: dict[str, Any] = field(default_factory=dict)  # the fields of `Config`
    wordlist: dict[str, Any] | None = None  # its size and hash; the checkpoint has the list itself
    data: dict[str, dict[str, Any]] = field(default_factory=dict)  # item and token counts by kind of text

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def checkpoint(self) -> Path:
        """The directory for `Checkpoint.load`."""
        return self.directory / "checkpoint"

    @property
    def state_file(self) -> Path:
        """The file from which an unfinished run resumes."""
        return self.directory / "resume.safetensors"

    @property
    def metrics_directory(self) -> Path:
        """The directory of the TensorBoard event files."""
        return self.directory / "tensorboard"

    def to_dict(self) -> dict[str, Any]:
        """Return the run without its loss history, as JSON-compatible values."""
        values = {key: value for key, value in asdict(self).items() if key not in ("directory", "history")}
        return {"name": self.name, **values, "checkpoint": str(self.checkpoint)}

    def save(self) -> None:
        record = {key: value for key, value in asdict(self).items() if key != "directory"}
        write_text_atomically(self.directory / RUN_RECORD_FILE, json.dumps(record, indent=1))


@cache
def _build_record_validator() -> SchemaValidator:
    """The stored keys of `run.json`. This uses pydantic's core, which `status` imports much faster than pydantic."""

    def build_object_schema(**schemas: core_schema.CoreSchema) -> core_schema.CoreSchema:
        fields = {
            key: core_schema.typed_dict_field(schema, required=key not in OPTIONAL_KEYS)
            for key, schema in schemas.items()
        }
        return core_schema.typed_dict_schema(fields, extra_behavior="forbid")

    string = core_schema.str_schema()
    integer = core_schema.int_schema()
    number = core_schema.float_schema()
    mapping = core_schema.dict_schema()
    validation_point = build_object_schema(
        stage=string, step=integer, tokens=integer, seconds=number, train_loss=number, val_loss=number
    )
    record = build_object_schema(
        preset=string,
        params=integer,
        settings=mapping,
        recipe=mapping,
        device=string,
        finished=core_schema.bool_schema(),
        updated=number,
        stage=string,
        step=integer,
        val_loss=core_schema.nullable_schema(number),
        val_bpb=core_schema.nullable_schema(number),
        tokens=integer,
        seconds=number,
        history=core_schema.list_schema(validation_point),
        version=string,
        config=mapping,
        wordlist=core_schema.nullable_schema(mapping),
        data=core_schema.dict_schema(string, mapping),
    )
    return SchemaValidator(record)


def read_run(directory: Path) -> Run:
    record_path = directory / RUN_RECORD_FILE
    try:
        record = _build_record_validator().validate_json(record_path.read_bytes())
    except ValueError as error:
        raise PipelineError(
            f"{record_path} is damaged, or from a newer plainchat.\n"
            "Copy it again, upgrade, or move its directory out of the workspace. Other runs work with --run NAME."
        ) from error
    history = tuple(ValidationPoint(**point) for point in record.pop("history"))
    return Run(directory, **record, history=history)


def list_runs(workspace: Workspace) -> list[Run]:
    """Return every run, most recently updated first. A damaged record is skipped with a warning."""
    runs = []
    for record in workspace.runs.glob(f"*/{RUN_RECORD_FILE}"):
        try:
            runs.append(read_run(record.parent))
        except PipelineError as error:
            logger.warning(error)
    return sorted(runs, key=lambda run: run.updated, reverse=True)


def _list_candidate_runs(workspace: Workspace, name: str | None) -> list[Run]:
    """Return all runs. A damaged record is an error if `name` is None or is its name."""
    for record in workspace.runs.glob(f"*/{RUN_RECORD_FILE}"):
        if name in (None, record.parent.name):
            read_run(record.parent)
    return list_runs(workspace)


def find_run(workspace: Workspace, name: str | None = None) -> Run:
    """The run `name`, or else the last finished run, or else the last unfinished one that has a checkpoint."""
    trained_runs = [run for run in _list_candidate_runs(workspace, name) if run.step > 0]
    if not trained_runs:
        raise PipelineError(f"There is no trained model in {workspace.root}. Run `pipeline train`, or `pipeline demo`.")
    if name is None:
        default_run = next((run for run in trained_runs if run.finished), trained_runs[0])
        if default_run is not trained_runs[0]:
            logger.info(
                f"The newer run {trained_runs[0].name} is unfinished. To use it, give --run {trained_runs[0].name}."
            )
        return default_run
    for run in trained_runs:
        if run.name == name:
            return run
    raise PipelineError(
        f"There is no trained run {name!r}. Choose one of: {', '.join(run.name for run in trained_runs)}."
    )


def find_or_create_run(workspace: Workspace, preset: str, settings: dict[str, Any], name: str | None = None) -> Run:
    """Return the run with these settings, or else a new one. A run with a checkpoint is never overwritten."""
    if name is not None and not re.fullmatch(r"\w(?:[\w.-]{0,62}\w)?", name):
        raise PipelineError(f"{name!r} cannot name a run. Use up to 64 letters and digits, with . _ or - between them.")
    for run in _list_candidate_runs(workspace, name):
        if name in (None, run.name) and (run.preset, run.settings) == (preset, settings):
            reject_newer_format(run.checkpoint)
            return run
    if name is None:
        names = (preset if number == 1 else f"{preset}-{number}" for number in count(1))
        name = next(name for name in names if not (workspace.runs / name).exists())
    new_run = Run(workspace.runs / name, preset, params=0, settings=settings)
    if new_run.checkpoint.exists():
        raise PipelineError(
            f"The run {name} was trained on other text or with other settings.\n"
            f"Give another --run name, or delete {new_run.directory} first."
        )
    if not (new_run.directory / RUN_RECORD_FILE).exists() and any(new_run.directory.glob("[!.]*")):
        raise PipelineError(f"{new_run.directory} holds files that are not a run's. Give another --run name.")
    new_run.state_file.unlink(missing_ok=True)
    _explain_restart(workspace, new_run)
    return new_run


def _explain_restart(workspace: Workspace, new_run: Run) -> None:
    """Log why the last interrupted run of the same preset is not resumed."""
    for run in list_runs(workspace):
        if run.preset == new_run.preset and run.state_file.exists():
            keys = [
                key for key in new_run.settings | run.settings if run.settings.get(key) != new_run.settings.get(key)
            ]
            labels = [LABEL_BY_SETTING.get(key, f"--{key.replace('_', '-')}") for key in keys]
            logger.warning(
                f"The interrupted run {run.name} is not resumed, because of a change in: "
                f"{', '.join(labels) or '--run'}. The run {new_run.name} starts from step 1."
            )
            return
