"""`compare`: several runs on the same items, with paired differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.errors import PipelineError
from pipeline.evaluation.adapters import Turns
from pipeline.evaluation.metrics import Difference, Metrics, compute_paired_difference
from pipeline.evaluation.runner import EvaluationOptions, LoadedModel, StageCallback, load_run, score_models
from pipeline.evaluation.scorecard import Scorecard
from pipeline.evaluation.ssa import load_chats
from pipeline.runs import RUN_RECORD_FILE, Run, find_run
from pipeline.workspace import Workspace

SAMPLE_CHAT_COUNT = 8


class ReplySample(NamedTuple):
    turns: Turns
    replies: dict[str, str]  # by run name


@dataclass(frozen=True)
class Comparison:
    """The dictionaries are by run name. `differences` has each later run's metrics minus the `baseline` run's."""

    baseline: str
    scorecards: dict[str, Scorecard]
    differences: dict[str, dict[str, Difference]]
    samples: list[ReplySample]

    def as_json(self) -> dict[str, Any]:
        return {
            "runs": {name: scorecard.as_json() for name, scorecard in self.scorecards.items()},
            "baseline": self.baseline,
            "differences": {
                name: {key: difference.model_dump() for key, difference in differences.items()}
                for name, differences in self.differences.items()
            },
            "samples": [{"turns": sample.turns, "replies": sample.replies} for sample in self.samples],
        }


def compare(
    workspace: Workspace, runs: Sequence[str | Path], *, on_stage: StageCallback = lambda stage: None, **options: Any
) -> Comparison:
    """Score `runs` on items that none of their workspaces trains on. The first run is the baseline.

    Each run is a name in `workspace`, or the path of a run directory in any workspace. `options` are the fields of
    `EvaluationOptions`, as in `evaluate`.
    """
    names = [str(runs)] if isinstance(runs, str | Path) else [str(run) for run in runs]
    if len(names) < 2 or len(set(names)) < len(names):
        raise PipelineError("Give two or more different runs to compare. `pipeline status` lists them.")
    evaluation_options = EvaluationOptions(**options)
    located_runs = [_locate_run(workspace, name) for name in names]
    workspaces = {owner.root.resolve(): owner for owner in (workspace, *(owner for owner, _ in located_runs))}
    if not workspace.database.exists() and not evaluation_options.dialogues and len(workspaces) > 1:
        raise PipelineError(f"{workspace.root} has no corpus to take items from. Give --dir or --dialogues.")
    models = [load_run(owner, run, evaluation_options.seed) for owner, run in located_runs]
    baseline, *others = score_models(list(workspaces.values()), models, evaluation_options, on_stage)
    return Comparison(
        baseline=names[0],
        scorecards=dict(zip(names, (baseline, *others), strict=True)),
        differences={
            name: _subtract_metrics(scorecard.metrics, baseline.metrics)
            for name, scorecard in zip(names[1:], others, strict=True)
        },
        samples=_sample_replies(dict(zip(names, models, strict=True))),
    )


def _locate_run(workspace: Workspace, name: str) -> tuple[Workspace, Run]:
    """The run and the workspace that holds it."""
    path = Path(name)
    if path.name == name or not (path / RUN_RECORD_FILE).is_file():
        return workspace, find_run(workspace, name)
    path = path.resolve()
    owner = Workspace(path.parent.parent)
    if owner.runs != path.parent:
        raise PipelineError(f"{name} is in no workspace. Move it into the `runs` directory of the one that trained it.")
    return owner, find_run(owner, path.name)


def _subtract_metrics(metrics: Metrics, baseline_metrics: Metrics) -> dict[str, Difference]:
    return {
        key: compute_paired_difference(metric, baseline)
        for key, metric in metrics.items()
        if metric and (baseline := baseline_metrics.get(key))
    }


def _sample_replies(models: dict[str, LoadedModel]) -> list[ReplySample]:
    """Replies to tuning chats: showing test chats would let a user tune on them."""
    if not all(model.adapter.is_chat_model for model in models.values()):
        return []
    chats = [chat.turns for chat in load_chats("tuning", SAMPLE_CHAT_COUNT)]
    replies_by_name = {name: model.adapter.generate_replies(chats) for name, model in models.items()}
    return [
        ReplySample(turns, {name: replies[index].text for name, replies in replies_by_name.items()})
        for index, turns in enumerate(chats)
    ]
