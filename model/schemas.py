"""The stored formats of checkpoints and resume files. A stored key is the field's alias, or else its name.

Keys may be added, with a default. Any other change needs a migration.
"""

import json
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError


class Record(BaseModel):
    """A stored JSON object."""

    model_config = ConfigDict(
        frozen=True, from_attributes=True, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Raises `ValueError`, with a one-line message, if `text` does not match the schema."""
        try:
            return cls.model_validate(json.loads(text))
        except ValidationError as error:
            first_error = error.errors()[0]
            key = ".".join(map(str, first_error["loc"])) or "top level"
            raise ValueError(f"{key}: {first_error['msg']}") from error

    def to_json(self, indent: int | None = None) -> str:
        # A save compares files byte for byte with those of earlier versions, which `json.dumps` wrote.
        return json.dumps(self.model_dump(), indent=indent)


class FormatRecord(Record):
    """The part of `config.json` that every format shares."""

    format: int


class DimensionsRecord(Record):
    layers: int
    width: int
    heads: int
    mlp: int
    vocab_size: int
    context: int
    rope_base: int | float
    norm_eps: float


class ConfigRecord(FormatRecord):
    """`config.json`."""

    has_wordlist: bool = Field(alias="held_to_list")
    model: DimensionsRecord


class WordListRecord(Record):
    """`wordlist.json`."""

    wordlist: str | None
    forms: list[str]


class WeightsRecord(Record):
    """The metadata of `model.safetensors`."""

    stage: str
    step: int
    val_loss: float
    val_bpb: float | None
    reads_history: bool = True
    roles: tuple[str, ...] = ()
    tokenizer_fingerprint: str = Field(alias="tokenizer")


class StepRecord(Record):
    stage: str
    step: int
    tokens: int
    seconds: float
    done: float
    loss: float
    val_loss: float | None
    val_bpb: float | None


class LoaderStateRecord(Record):
    block_index: int = Field(alias="block")
    row_index: int = Field(alias="row")


class ProgressRecord(Record):
    progressive_depth: bool = Field(alias="grows")
    stage_index: int = Field(alias="stage")
    loader_state: LoaderStateRecord = Field(alias="place")
    token_count: int = Field(alias="tokens")
    elapsed_seconds: float = Field(alias="seconds")
    startup_seconds: float = Field(alias="lead_in")
    fraction_done: float = Field(alias="done")
    losses: list[float]
    validations: list[StepRecord]
    best_step: StepRecord | None = Field(alias="best")


class ScalerRecord(Record):
    """The keys are those of `torch.amp.GradScaler.state_dict`."""

    scale: float | None = None
    finite_step_count: int = Field(default=0, alias="_growth_tracker")


class ResumeRecord(Record):
    """The metadata of a resume file."""

    progress: ProgressRecord = Field(alias="tally")
    scaler: ScalerRecord
