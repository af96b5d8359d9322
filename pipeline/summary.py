"""`status`: the contents and the cost of a workspace."""

from collections import Counter
from dataclasses import dataclass

from pipeline.corpus.diversity import DiversityMetrics, get_diversity_metrics
from pipeline.runs import list_runs
from pipeline.store import ledger, statistics, vocabulary
from pipeline.store.connection import open_read_only
from pipeline.store.ledger import NANODOLLARS_PER_USD
from pipeline.store.rows import Kind, Source
from pipeline.store.statistics import GROUP_BY_KIND
from pipeline.workspace import Workspace


@dataclass(frozen=True)
class SceneYield:
    """The paid dialogues of one scene. The field names are keys of `--json`."""

    scene: str
    dialogues: int
    kept: int
    tokens: int
    spent_usd: float
    tokens_per_usd: float | None


@dataclass(frozen=True)
class Status:
    """The field names are keys of `--json`."""

    spent_usd: float
    unconfirmed_usd: float  # the part of `spent_usd` that is reserved for requests without usage data
    spent_by_kind: dict[str, float]
    output_share: float | None  # the fraction of the cost that paid for output tokens
    replies: int  # API responses
    tokens_per_usd: float | None  # accepted tokens of paid dialogues, over the cost of dialogues and repairs
    headwords: int
    templates: int
    sentences: int
    template_dialogues: int
    passages: int
    dialogues_kept: int
    dialogues_rejected: int
    dialogue_tokens: int
    kept: dict[str, dict[str, int]]  # accepted dialogues, templates and passages, by repair
    lost: dict[str, dict[str, int]]  # rejected ones, by reason
    sources: dict[str, int]  # accepted items
    variety: DiversityMetrics | None
    runs: list[dict[str, object]]
    scenes: list[SceneYield]  # the lowest yield first


def status(workspace: Workspace) -> Status:
    """Summarize the spend, the corpus and the runs of `workspace`."""
    with open_read_only(workspace) as db:
        spend = ledger.get_spend(db)
        reason_counts = statistics.count_by_reason(db)
        expansion_counts = statistics.count_expansions(db)
        scenes = [_build_scene_yield(row) for row in statistics.count_by_scene(db)]
        headword_count = len(vocabulary.get_wordlist(db).headwords)
        diversity = get_diversity_metrics(workspace, db)
    accepted: dict[str, Counter[str]] = {group: Counter() for group in GROUP_BY_KIND.values()}
    rejected: dict[str, Counter[str]] = {group: Counter() for group in GROUP_BY_KIND.values()}
    accepted_by_source: Counter[str] = Counter()
    tokens_by_source: Counter[str] = Counter()
    for row in reason_counts:
        counts = accepted if row.is_accepted else rejected
        counts[GROUP_BY_KIND[row.kind]][row.reason] += row.text_count
        accepted_by_source[row.source] += row.text_count if row.is_accepted else 0
        tokens_by_source[row.source] += row.token_count
    return Status(
        spent_usd=spend.total / NANODOLLARS_PER_USD,
        unconfirmed_usd=spend.unconfirmed_cost / NANODOLLARS_PER_USD,
        spent_by_kind={kind: cost / NANODOLLARS_PER_USD for kind, cost in spend.by_kind.items()},
        output_share=spend.output_cost / spend.total if spend.total else None,
        replies=spend.response_count,
        tokens_per_usd=_compute_tokens_per_usd(tokens_by_source[Source.API], spend.dialogue_cost),
        headwords=headword_count,
        templates=accepted["templates"].total(),
        sentences=expansion_counts.get(Kind.SENTENCE_TEMPLATE, 0),
        template_dialogues=expansion_counts.get(Kind.DIALOGUE_TEMPLATE, 0),
        passages=accepted["passages"].total(),
        dialogues_kept=accepted["dialogues"].total(),
        dialogues_rejected=rejected["dialogues"].total(),
        dialogue_tokens=tokens_by_source.total(),
        kept={group: dict(reasons.most_common()) for group, reasons in accepted.items()},
        lost={group: dict(reasons.most_common()) for group, reasons in rejected.items()},
        sources=dict(accepted_by_source),
        variety=diversity,
        runs=[dict(run.to_dict()) for run in list_runs(workspace)],
        scenes=sorted(scenes, key=lambda scene: (scene.tokens_per_usd or 0, scene.kept / scene.dialogues)),
    )


def _build_scene_yield(row: statistics.SceneCount) -> SceneYield:
    return SceneYield(
        scene=row.scene,
        dialogues=row.dialogue_count,
        kept=row.accepted_count,
        tokens=row.token_count,
        spent_usd=row.cost / NANODOLLARS_PER_USD,
        tokens_per_usd=_compute_tokens_per_usd(row.token_count, row.cost),
    )


def _compute_tokens_per_usd(token_count: int, nanodollars: float) -> float | None:
    return token_count * NANODOLLARS_PER_USD / nanodollars if nanodollars else None
