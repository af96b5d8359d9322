"""The README of an exported dataset. Its front matter tells `datasets.load_dataset` which files form each split."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.store import export, items, ledger, vocabulary
from pipeline.store.connection import Database
from pipeline.store.rows import Source

_SOURCE_LABELS: dict[str, str] = {
    Source.API: "model-written, through an API",
    Source.STARTER: "model-written, bundled with plainchat",
}
_COLUMNS = """| Column | Content |
|---|---|
| `messages` or `text` | The turns, each with `role` and `content`, or the text of a sentence or passage |
| `split`, `source` | `train` or `val`, and the origin of the row |
| `id` | Dialogues only: a hash of the original text |
| `scene`, `user_role`, `bot_role` | Dialogues only: what the prompt asked for, or null if unknown |
| `repair` | Dialogues only: `name swapped`, `rewritten`, `cut`, `edited`, or null if unchanged |"""


class DataFile(NamedTuple):
    kind: str
    split: str
    row_count: int

    @property
    def split_name(self) -> str:
        return "train" if self.split == "train" else "validation"

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.split_name}.parquet"


def format_dataset_card(db: Database, files: Sequence[DataFile]) -> str:
    kinds = list(dict.fromkeys(file.kind for file in files))
    all_filtered = items.is_fully_filtered(db)
    size_rows = "\n".join(f"| `{file.kind}` | {file.split_name} | {file.row_count:,} |" for file in files)
    sections = [
        _format_front_matter(files, kinds, is_english=all_filtered),
        "# A plainchat corpus",
        f'```python\nfrom datasets import load_dataset\n\nload_dataset("path/to/this/directory", "{kinds[0]}")\n```',
        f"| Configuration | Split | Rows |\n|---|---|---|\n{size_rows}",
        "The split is assigned by a hash of the original dialogue, template or passage, before repair and expansion.",
        "## Columns",
        _COLUMNS,
        "## Sources",
        "\n".join(_describe_sources(db, kinds)),
        "## Vocabulary",
        _describe_vocabulary(db, all_filtered),
        "## License",
        "None is set. The terms of the API provider and of each imported file apply.",
    ]
    return "\n\n".join(sections) + "\n"


def _format_front_matter(files: Sequence[DataFile], kinds: Sequence[str], *, is_english: bool) -> str:
    lines = ["---", "task_categories:", "- text-generation", "tags:", "- plainchat"]
    if is_english:
        lines += ["language:", "- en"]
    lines.append("configs:")
    for kind in kinds:
        lines.append(f"- config_name: {kind}")
        if kind == kinds[0]:
            lines.append("  default: true")
        lines.append("  data_files:")
        for file in files:
            if file.kind == kind:
                lines += [f"  - split: {file.split_name}", f"    path: {file.name}"]
    return "\n".join([*lines, "---"])


def _describe_sources(db: Database, kinds: Sequence[str]) -> Iterable[str]:
    row_counts = export.count_rows_by_source(db, kinds)
    for source, row_count in row_counts.items():
        yield f"- {_format_code(Path(source).name)} ({_SOURCE_LABELS.get(source, 'imported')}): {row_count:,} rows"
    if Source.API in row_counts:
        models = ", ".join(map(_format_code, ledger.get_generator_models(db))) or "not reported"
        cost = ledger.get_spend(db).total / ledger.NANODOLLARS_PER_USD
        yield f"\nGenerator: {models}. Total API cost of the workspace: ${cost:.4f}."


def _describe_vocabulary(db: Database, all_filtered: bool) -> str:
    description = f"a word list of {len(vocabulary.get_wordlist(db).headwords):,} headwords"
    if all_filtered:
        return f"All text was filtered by {description}."
    return f"Some text was imported without filtering. Any other text was filtered by {description}."


def _format_code(text: str) -> str:
    """`text` as a Markdown code span, so that it is not rendered as markup."""
    return f"`{' '.join(text.replace('`', ' ').split())}`"
