"""`evaluate`: loads the models and the items, obtains labels, and computes the scorecards."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from pipeline.chat.bot import Bot
from pipeline.errors import PipelineError
from pipeline.evaluation import language_modeling, sheets, ssa
from pipeline.evaluation.adapters import ModelAdapter, NativeAdapter, Turns
from pipeline.evaluation.held_out import load_held_out_dialogues, load_held_out_texts
from pipeline.evaluation.metrics import Metrics
from pipeline.evaluation.multi_turn import score_multi_turn_chats
from pipeline.evaluation.recall import score_name_recall, score_recall
from pipeline.evaluation.response_selection import score_response_selection
from pipeline.evaluation.scorecard import Scorecard, save_scorecard
from pipeline.runs import Run, find_run
from pipeline.store import splits
from pipeline.workspace import Workspace
from vocab import WordList, bundled
lazy from pipeline.evaluation.judge import Judge, judge_items
lazy from pipeline.evaluation.transformers_adapter import TransformersAdapter

SHORT_SSA_CHAT_COUNT = 100

type StageCallback = Callable[[str], object]

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The keyword arguments that `evaluate` and `compare` share."""

    dialogues: Path | str | None = None
    pairs: Path | str | None = None
    short: bool = False
    seed: int = 0
    chats: str | None = None
    write_sheet: Path | str | None = None
    read_sheet: Path | str | None = None
    labeller: str | None = None
    judge: Judge | None = None

    def __post_init__(self) -> None:
        if self.labeller and not self.read_sheet:
            raise PipelineError("--labeller names the author of a sheet's labels. Give it with --read-sheet.")
        if self.write_sheet:
            sheets.validate_sheet_path(Path(self.write_sheet))

    @property
    def requests_ssa(self) -> bool:
        return bool(self.chats or self.write_sheet or self.read_sheet or self.judge)


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    name: str
    adapter: ModelAdapter
    wordlist: WordList
    run: Run | None = None


def evaluate(
    workspace: Workspace,
    run: str | None = None,
    *,
    dialogues: Path | str | None = None,
    pairs: Path | str | None = None,
    transformers: str | None = None,
    short: bool = False,
    seed: int = 0,
    chats: str | None = None,
    write_sheet: Path | str | None = None,
    read_sheet: Path | str | None = None,
    labeller: str | None = None,
    judge: Judge | None = None,
    on_stage: StageCallback = lambda stage: None,
) -> Scorecard:
    """Score a run and save its scorecard, or score the `transformers` chat model on the same items.

    SSA uses the cached labels, after `read_sheet` and `judge` have added theirs. `write_sheet` receives the replies
    that still have none. `chats` is "test", the default, or "tuning".
    """
    if run and transformers:
        raise PipelineError("--run and --transformers each name a model. Give one of them.")
    options = EvaluationOptions(
        dialogues=dialogues,
        pairs=pairs,
        short=short,
        seed=seed,
        chats=chats,
        write_sheet=write_sheet,
        read_sheet=read_sheet,
        labeller=labeller,
        judge=judge,
    )
    if transformers:
        adapter = TransformersAdapter(transformers, seed)
        model = LoadedModel(name=transformers, adapter=adapter, wordlist=_get_wordlist(workspace))
    else:
        model = load_run(workspace, find_run(workspace, run), seed)
    [scorecard] = score_models([workspace], [model], options, on_stage)
    if model.run:
        save_scorecard(model.run, scorecard)
    return scorecard


def load_run(workspace: Workspace, run: Run, seed: int) -> LoadedModel:
    bot = Bot.load(run.directory)
    wordlist = WordList.loads(bot.checkpoint.wordlist) if bot.checkpoint.wordlist else _get_wordlist(workspace)
    return LoadedModel(name=str(bot), adapter=NativeAdapter(bot, seed), wordlist=wordlist, run=run)


def generate_ssa_replies(adapter: ModelAdapter, chats: Sequence[ssa.SsaChat], bare: bool = False) -> list[str]:
    """One reply per chat. `bare` selects the network alone, which is all that a transformers model is."""
    turns = [chat.turns for chat in chats]
    if bare and isinstance(adapter, NativeAdapter):
        return [reply.text for reply in adapter.generate_bare_replies(turns)]
    return [reply.text for reply in adapter.generate_replies(turns)]


def score_models(
    workspaces: Sequence[Workspace], models: Sequence[LoadedModel], options: EvaluationOptions, on_stage: StageCallback
) -> list[Scorecard]:
    """Score `models` on the same items. The first workspace supplies the items and caches the labels.

    If one model cannot chat, all are scored on text.
    """
    started_at = perf_counter()
    workspace = workspaces[0]
    are_chat_models = all(model.adapter.is_chat_model for model in models)
    for model in models:
        on_stage(model.name)
        if isinstance(model.adapter, NativeAdapter) and (options.dialogues or options.requests_ssa):
            model.adapter.bot.require_chat()
    dialogues_path = Path(options.dialogues) if options.dialogues else None
    grammar_pairs = language_modeling.read_grammar_pairs(Path(options.pairs)) if options.pairs else []
    dialogues = load_held_out_dialogues(workspaces, dialogues_path)
    texts = [] if are_chat_models else load_held_out_texts(workspace) or [turn for turns in dialogues for turn in turns]

    ssa_results = [_SsaResult({}, None, {}, 0) for _ in models]
    if are_chat_models and (options.requests_ssa or not options.short):
        ssa_results = _score_ssa(workspace, models, options, on_stage)

    scorecards = []
    for model, ssa_result in zip(models, ssa_results, strict=True):
        metrics = dict(ssa_result.metrics)
        if are_chat_models:
            metrics |= _score_chat_model(model, dialogues, options.short, on_stage)
        else:
            metrics["bits_per_byte"] = language_modeling.score_text_bits(model.adapter, texts)
        if grammar_pairs:
            on_stage("Grammar pairs")
            metrics["grammar_pairs"] = language_modeling.score_grammar_pairs(model.adapter, grammar_pairs)
        scorecard = Scorecard(
            model=model.name,
            step=model.run.step if model.run else None,
            val_loss=model.run.val_loss if model.run else None,
            held_out=dialogues_path.name if dialogues_path else "the validation split",
            short=options.short,
            seconds=round(perf_counter() - started_at, 1),
            metrics=metrics,
            chat_set=ssa_result.chat_set,
            label_counts=ssa_result.label_counts,
            unlabelled_count=ssa_result.unlabelled_count,
        )
        scorecards.append(scorecard)
    return scorecards


@dataclass(frozen=True)
class _SsaResult:
    metrics: Metrics
    chat_set: str | None
    label_counts: dict[str, int]
    unlabelled_count: int


def _score_ssa(
    workspace: Workspace, models: Sequence[LoadedModel], options: EvaluationOptions, on_stage: StageCallback
) -> list[_SsaResult]:
    chat_set = options.chats or "test"
    chats = ssa.load_chats(chat_set, SHORT_SSA_CHAT_COUNT if options.short else None)
    if options.read_sheet:
        label_count = sheets.read_sheet(workspace, options.read_sheet, options.labeller)
        log.info("Read %d labels from %s.", label_count, options.read_sheet)

    on_stage(f"Replies to the {len(chats)} {chat_set} chats")
    systems_by_model = []
    for model in models:
        systems = [generate_ssa_replies(model.adapter, chats)]
        if isinstance(model.adapter, NativeAdapter):
            systems.append(generate_ssa_replies(model.adapter, chats, bare=True))
        systems_by_model.append(systems)
    all_systems = [replies for systems in systems_by_model for replies in systems]

    if options.judge:
        on_stage("Judge")
        judge_items(workspace, ssa.find_unlabelled(workspace, chats, all_systems), options.judge)
    if options.write_sheet:
        items = ssa.find_unlabelled(workspace, chats, all_systems)
        sheets.write_sheet(workspace, options.write_sheet, items)
        log.info("Wrote %d unlabelled replies to %s.", len(items), options.write_sheet)

    return [
        _SsaResult(
            metrics=ssa.score_ssa(workspace, chats, *systems),
            chat_set=chat_set,
            label_counts=ssa.count_labellers(workspace, chats, systems),
            unlabelled_count=len(ssa.find_unlabelled(workspace, chats, systems)),
        )
        for systems in systems_by_model
    ]


def _score_chat_model(model: LoadedModel, dialogues: Sequence[Turns], short: bool, on_stage: StageCallback) -> Metrics:
    on_stage("Response selection")
    metrics = score_response_selection(model.adapter, dialogues, short)
    on_stage("Recall")
    metrics |= score_name_recall(model.adapter, short)
    metrics |= score_recall(model.adapter, short)
    on_stage("Multi-turn chats")
    metrics |= score_multi_turn_chats(model.adapter, model.wordlist, short)
    metrics["bits_per_byte"] = language_modeling.score_reply_bits(model.adapter, dialogues)
    return metrics


def _get_wordlist(workspace: Workspace) -> WordList:
    return splits.wordlist(workspace) if workspace.database.exists() else bundled()
