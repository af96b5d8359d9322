"""From a workspace's text to a trained run: tokenizer, pretraining, then SFT if there are dialogues."""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from model.checkpoint import Checkpoint, read_wordlist_text
from model.config import Config
from model.gpt import GPT
from model.tokenizer import Tokenizer
from model.training import distributed
from model.training.devices import DeviceConfig, choose_device, measure_throughput
from model.training.recipe import Recipe, require_positive, validate_length
from model.training.state import Step
from model.training.trainer import Stage, Trainer
from pipeline.errors import PipelineError
from pipeline.runs import Run, ValidationPoint, find_or_create_run, list_runs
from pipeline.store import splits
from pipeline.training.continuation import Parent, describe_data, load_parent, require_unseen_validation
from pipeline.training.metrics_log import MetricsLog
from pipeline.training.mixture import Mixture, require_enough_text
from pipeline.training.token_cache import TokenCache, choose_vocab_size
from pipeline.workspace import Workspace
from vocab import WordList

DEFAULT_PRESET = "16m"
COPY_LOSS_WEIGHT = 2.0  # `Recipe.copying`: it lets template dialogues teach recall in a short run
# The last step, the last validation and the last save take this long, plus the time to train on this many tokens.
FINALIZATION_SECONDS = 1
FINALIZATION_TOKENS = 2000
MIN_TRAINING_FRACTION = 0.1  # of `minutes`, however long the preparation took

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Job:
    """The inputs of a run."""

    config: Config
    mixture: Mixture
    wordlist: WordList | None
    device_config: DeviceConfig
    parent: Parent | None


def train(
    workspace: Workspace,
    preset: str | None = None,
    *,
    minutes: float | None = None,
    passes: float | None = None,
    steps: int | None = None,
    device: str = "auto",
    seed: int = 0,
    name: str | None = None,
    from_run: str | None = None,
    tokenizer: str | Path | None = None,
    vocab_size: int | None = None,
    learning_rate: float | None = None,
    batch_tokens: int | None = None,
    layers: int | None = None,
    width: int | None = None,
    context: int | None = None,
    data_fraction: float | None = None,
    on_step: Callable[[Step], object] = lambda step: None,
    spent_seconds: float = 0.0,
) -> Run:
    """Train a model on the workspace's text, and return the finished run. The same call resumes an interrupted run.

    The run lasts `minutes`, `passes` (epochs) or `steps`, or else the default length. `minutes` covers this whole call
    plus `spent_seconds`. `from_run` names a run whose weights and tokenizer to start from; otherwise `preset` defaults
    to "16m". The chosen hyperparameters are logged at the INFO level.
    """
    start_time = time.monotonic() - spent_seconds
    dimensions = _drop_unset(layers=layers, width=width, context=context)
    experiment = _drop_unset(learning_rate=learning_rate, batch_tokens=batch_tokens, data_fraction=data_fraction)
    validate_length(minutes, passes, steps)
    require_positive(**dimensions, **experiment)
    _validate_options(from_run, data_fraction, preset=preset, tokenizer=tokenizer, vocab_size=vocab_size, **dimensions)

    parent = None if from_run is None else load_parent(workspace, from_run)
    if parent:
        preset = parent.run.preset
        config = parent.checkpoint.model.config
        given_tokenizer: Tokenizer | None = parent.checkpoint.tokenizer
    else:
        preset = DEFAULT_PRESET if preset is None else preset.lower()
        config = Config.preset(preset).resize(**dimensions)
        given_tokenizer = Tokenizer.load(tokenizer) if tokenizer else None
    if batch_tokens and batch_tokens < config.context:
        raise PipelineError(f"--batch-tokens ({batch_tokens}) must be at least the context length ({config.context}).")
    device_config = choose_device(device)
    device_config.estimate_micro_batch_size(config)  # rejects a model that is too large before any slow work
    summary = splits.summarize_corpus(workspace)
    require_enough_text(summary)
    if given_tokenizer:
        vocab_size = given_tokenizer.vocab_size
    vocab_size = vocab_size or choose_vocab_size(summary, config.vocab_size)
    # The settings identify a run. Options added after format 1 appear only if they are set, so older runs still match.
    settings = {
        "corpus": summary.fingerprint,
        "seed": seed,
        "vocab_size": vocab_size,
        "minutes": minutes,
        "passes": passes,
        "steps": steps,
        "tokenizer": given_tokenizer.fingerprint if given_tokenizer else None,
        **dimensions,
        **experiment,
    }
    if parent:
        require_unseen_validation(workspace, summary, parent.run)
        settings |= {"parent": parent.run.name, "parent_weights": parent.weights_hash}

    job_lock = workspace.acquire_job_lock("train") if distributed.get_rank() == 0 else nullcontext()
    with job_lock, distributed.process_group(device_config.device):
        with distributed.main_process_first():
            wordlist = splits.wordlist(workspace) if summary.is_fully_filtered else None
            candidates = [run for run in list_runs(workspace) if run.preset == preset and name in (None, run.name)]
            if wordlist and (match := _find_run_with_same_text(candidates, settings, summary, wordlist)):
                settings, wordlist = match
                summary = replace(summary, fingerprint=str(settings["corpus"]))
                logger.info("Words were added to the list, but no text changed: the run keeps its original list.")
            run = find_or_create_run(workspace, preset, settings, name)
            if run.finished:
                logger.info(f"The run {run.name} has these settings and this text, and is finished. Nothing to do.")
                return _update_run(run)
            cache = TokenCache(workspace, summary)
            cache.delete_stale_entries()
            run_tokenizer = given_tokenizer or cache.get_tokenizer(vocab_size)
            mixture = Mixture(cache, run_tokenizer, config.context, wordlist)
            if data_fraction:
                mixture.keep_fraction(data_fraction)
            job = _Job(
                config=replace(config, vocab_size=run_tokenizer.vocab_size),
                mixture=mixture,
                wordlist=wordlist,
                device_config=device_config,
                parent=parent,
            )
            if not run.recipe:
                run = _initialize_run(run, job, describe_data(workspace, summary), start_time)
        return _run_job(run, job, on_step)


def _drop_unset(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _validate_options(from_run: str | None, data_fraction: float | None, **model_options: object) -> None:
    given_names = list(_drop_unset(**model_options))
    if from_run is not None and given_names:
        option = f"--{given_names[0].replace('_', '-')}"
        raise PipelineError(f"--from keeps the size and the tokenizer of the run {from_run}. Remove {option}.")
    if "tokenizer" in given_names and "vocab_size" in given_names:
        raise PipelineError("--vocab-size is for a tokenizer trained here. Give it or --tokenizer, not both.")
    if data_fraction and data_fraction > 1:
        raise PipelineError(f"--data-fraction must be above 0 and at most 1, not {data_fraction}.")


def _find_run_with_same_text(
    runs: list[Run], settings: dict[str, Any], summary: splits.CorpusSummary, wordlist: WordList
) -> tuple[dict[str, Any], WordList] | None:
    """Return the settings and word list of a run that differs from `settings` only by words added to `wordlist`."""
    if any(run.settings == settings for run in runs):
        return None
    for run in runs:
        if (wordlist_text := read_wordlist_text(run.checkpoint)) is None:
            continue
        fingerprint = splits.compute_fingerprint(summary.text_statistics, wordlist_text)
        if run.settings == settings | {"corpus": fingerprint}:
            run_wordlist = WordList.loads(wordlist_text)
            if run_wordlist.forms <= wordlist.forms:
                return run.settings, run_wordlist
    return None


def _initialize_run(run: Run, job: _Job, data: dict[str, dict[str, Any]], start_time: float) -> Run:
    """Choose the recipe, and write the run's first record."""
    settings = run.settings
    tokens_per_second = measure_throughput(job.config, job.device_config)
    minutes = settings["minutes"]
    if minutes:
        finalization_seconds = FINALIZATION_SECONDS + FINALIZATION_TOKENS / tokens_per_second
        overhead_minutes = (time.monotonic() - start_time + finalization_seconds) / 60
        minutes = max(minutes - overhead_minutes, MIN_TRAINING_FRACTION * minutes)
    teaches_copying = "template_dialogues" in job.mixture.train and not job.parent
    recipe = Recipe.choose(
        job.config,
        job.mixture.tokens,
        minutes=minutes,
        passes=settings["passes"],
        steps=settings["steps"],
        device=job.device_config,
        speed=tokens_per_second,
        is_continuation=job.parent is not None,
        seed=settings["seed"],
        copying=COPY_LOSS_WEIGHT if teaches_copying else 0.0,
        **_drop_unset(rate=settings.get("learning_rate"), batch=settings.get("batch_tokens")),
    )
    logger.info(f"It will take about {_format_duration(recipe.estimate_seconds(job.config, tokens_per_second))}.")
    for kind, dataset in job.mixture.train.items():
        data[kind]["train_tokens"] = dataset.tokens
    return _update_run(
        run,
        params=job.config.params,
        recipe=asdict(recipe),
        version=version("plainchat"),
        config=asdict(job.config),
        wordlist=_describe_wordlist(job.wordlist) if job.wordlist else None,
        data=data,
    )


def _describe_wordlist(wordlist: WordList) -> dict[str, Any]:
    return {
        "headwords": len(wordlist.headwords),
        "forms": len(wordlist.forms),
        "sha256": hashlib.sha256(wordlist.dumps().encode()).hexdigest(),
    }


class _RunRecorder:
    """Writes the trainer's checkpoints and steps to the run's directory."""

    def __init__(self, run: Run, job: _Job, metrics_log: MetricsLog) -> None:
        self.run = run
        self._job = job
        self._metrics_log = metrics_log
        self._recent_losses: list[float] = []  # since the last validation

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        wordlist = self._job.wordlist
        mixture = self._job.mixture
        replace(
            checkpoint,
            wordlist=wordlist.dumps() if wordlist else None,
            forms=wordlist.forms if wordlist else None,
            reads_history=not mixture.is_single_exchange,
            roles=mixture.roles,
        ).save(self.run.checkpoint)
        self.run = _update_run(
            self.run,
            device=str(self._job.device_config),
            stage=checkpoint.stage,
            step=checkpoint.step,
            val_loss=checkpoint.val_loss,
            val_bpb=checkpoint.val_bpb,
        )

    def record_step(self, step: Step) -> None:
        if distributed.get_rank() == 0:
            self._metrics_log.write(step)
        self._recent_losses.append(step.loss)
        if step.val_loss is None:
            return
        point = ValidationPoint(
            stage=step.stage,
            step=step.step,
            tokens=step.tokens,
            seconds=step.seconds,
            train_loss=fmean(self._recent_losses),
            val_loss=step.val_loss,
        )
        earlier_points = [earlier_point for earlier_point in self.run.history if earlier_point.step < step.step]
        self.run = _update_run(self.run, history=(*earlier_points, point), tokens=step.tokens, seconds=step.seconds)
        self._recent_losses.clear()


def _run_job(run: Run, job: _Job, on_step: Callable[[Step], object]) -> Run:
    recipe = Recipe(**run.recipe)
    stages = job.mixture.build_stages(recipe.tokens)
    if run.state_file.exists():
        logger.info(f"Resuming the run {run.name} from its last save.")
    _log_plan(run, job, recipe, stages)
    torch.manual_seed(recipe.seed)
    with MetricsLog(run.metrics_directory) as metrics_log:
        recorder = _RunRecorder(run, job, metrics_log)

        def handle_step(step: Step) -> None:
            recorder.record_step(step)
            on_step(step)

        result = Trainer(
            job.parent.checkpoint if job.parent else GPT(job.config),
            stages,
            job.mixture.val,
            recipe,
            device=job.device_config,
            on_step=handle_step,
            on_checkpoint=recorder.save_checkpoint,
            state_file=run.state_file,
        ).run()
    if distributed.get_rank() > 0:
        return recorder.run
    recorder.save_checkpoint(result.checkpoint)
    finished_run = _update_run(recorder.run, finished=True)
    run.state_file.unlink(missing_ok=True)
    return finished_run


def _update_run(run: Run, **changes: Any) -> Run:
    run = replace(run, updated=time.time(), **changes)
    if distributed.get_rank() == 0:
        run.save()
    return run


def _log_plan(run: Run, job: _Job, recipe: Recipe, stages: list[Stage]) -> None:
    origin = f", from the run {job.parent.run.name}" if job.parent else ""
    stage_names = " then ".join(stage.name for stage in stages)
    logger.info(f"Run {run.name}: {run.params / 1e6:.2f}M parameters on {job.device_config}{origin}, {stage_names}.")
    logger.info(
        f"About {recipe.tokens:,} tokens ({recipe.tokens / run.params:.3g} for each parameter) in batches of "
        f"{recipe.batch:,}, with learning rate {recipe.rate:.2g}, weight decay {recipe.weight_decay:.2g} and "
        f"dropout {recipe.dropout:g}."
    )
    token_budgets = job.mixture.allocate_tokens(stages[0].end_fraction * recipe.tokens)
    for kind, dataset in job.mixture.train.items():
        epochs = token_budgets[kind] / dataset.tokens
        logger.info(f"  {kind.replace('_', ' ')}: {dataset.tokens:,} tokens, {epochs:.2f} passes in pretraining")


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 2):.0f} seconds"
    minutes = seconds / 60
    return f"{minutes:.0f} minutes" if minutes < 90 else f"{minutes / 60:.1f} hours"
