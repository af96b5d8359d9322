"""Scene files for `generate`: one `scene | user role | bot role` per line, or a table with those columns."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.readers.markup import remove_ansi_escapes
from prompts import PromptError, read_prompt_file
from vocab.errors import UnreadableError
from vocab.readers.delimited import DELIMITERS, Cells, read_table

_COLUMNS = ("scene", "user", "bot")
_FORMAT_HINT = "Write one per line: scene | user role | bot role"


@dataclass(frozen=True)
class Scene:
    topic: str
    user: str = "person"
    bot: str = "friend"


def read_scenes(path: Path) -> list[Scene]:
    try:
        rows = _read_rows(path)
    except UnreadableError as error:
        raise PromptError(error.format_message(path)) from error
    scenes = []
    for row in rows:
        if any(row[len(_COLUMNS) :]):
            raise PromptError(f"{path}: the scene {row[0]!r} has more than three parts. {_FORMAT_HINT}")
        topic, user, bot, *_ = [*row, "", ""]
        if topic and not _is_header([topic]):
            scenes.append(Scene(topic, user or Scene.user, bot or Scene.bot))
    if not scenes:
        raise PromptError(f"{path} holds no scenes. {_FORMAT_HINT}")
    return scenes


def _read_rows(path: Path) -> list[Cells]:
    """The rows of `path`, with their cells in the order of `_COLUMNS`."""
    text = remove_ansi_escapes(read_prompt_file(path)).replace("\0", "")
    lines = ["\n" if _is_comment(line) else f"{line}\n" for line in text.splitlines()]
    table = read_table(lambda: lines, _is_header, _choose_delimiters(path, lines))
    rows = [[" ".join(cell.split()) for cell in row.cells] for row in table.rows]
    if table.header is None:
        return rows
    names = [_normalize_column_name(cell) for cell in table.header]
    records = [dict(zip(names, row, strict=False)) for row in rows]
    return [[record.get(name, "") for name in _COLUMNS] for record in records]


def _choose_delimiters(path: Path, lines: list[str]) -> str:
    """Commas and semicolons also occur inside scenes, so they delimit only where the file is clearly a table."""
    if path.suffix.lower() == ".csv":
        return DELIMITERS
    has_three_columns = all(line.count(";") == 2 for line in lines if line.strip())
    return "|\t;" if has_three_columns else "|\t"


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "```"))


def _is_header(cells: Cells) -> bool:
    return "scene" in map(_normalize_column_name, cells)


def _normalize_column_name(cell: str) -> str:
    return cell.lower().removesuffix(" role").removesuffix("s")
