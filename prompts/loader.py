"""Loads the bundled prompts and plan options, or a user's replacements for them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from string import Template

PROMPTS_DIRECTORY = Path(__file__).parent
MAX_FILE_CHARS = 10_000_000
_PLAN_TABLES = ("lengths", "moods", "events", "openings", "sentences", "recalls", "facts")


class PromptError(Exception):
    """A user's prompt or scene file is invalid. The message names the cause and the remedy."""


@dataclass(frozen=True)
class PlanOption:
    """One choice in a plan, such as a mood. It applies to dialogues of at least `min_lines` lines."""

    name: str
    weight: float
    description: str = ""
    min_lines: int = 0


class Prompts:
    """The bundled prompts. Files in `directory` replace those of the same name, and `scenes` replaces scenes.txt."""

    def __init__(self, directory: Path | None = None, scenes: Path | None = None) -> None:
        paths = {path.name: path for path in list_editable_files()}
        if directory is not None:
            overrides = {path.name.lower(): path for path in directory.iterdir() if path.name.lower() in paths}
            if not overrides:
                hint = "`pipeline prompts DIRECTORY` writes a set to edit."
                raise PromptError(f"{directory} contains no prompt file. {hint}")
            paths |= overrides
        self._texts = {name: read_prompt_file(path) for name, path in paths.items()}
        self.scenes_path = scenes or paths["scenes.txt"]
        self.plan_options = _read_plan_options(paths["parts.toml"])

    def render(self, name: str, **values: object) -> str:
        """The text of `name`.txt with its `$placeholders` substituted. Any other dollar sign is unchanged."""
        return Template(self._texts[f"{name}.txt"]).safe_substitute(values).strip()


def list_editable_files() -> list[Path]:
    """The files that a user's prompt directory can replace."""
    return [*sorted(PROMPTS_DIRECTORY.glob("*.txt")), PROMPTS_DIRECTORY / "parts.toml"]


def read_prompt_file(path: Path) -> str:
    """The text of a UTF-8 file of at most `MAX_FILE_CHARS` characters."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError as error:
        raise PromptError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > MAX_FILE_CHARS:
        raise PromptError(f"{path} has more than {MAX_FILE_CHARS:,} characters. Check the path, or shorten the file.")
    return text


def _read_plan_options(path: Path) -> dict[str, list[PlanOption]]:
    try:
        tables = tomllib.loads(read_prompt_file(path))
        options = {
            table: [PlanOption(name, float(weight), *rest) for name, (weight, *rest) in tables[table].items()]
            for table in _PLAN_TABLES
        }
        _validate_plan_options(options)
    except KeyError as error:
        raise PromptError(f"{path} lacks the table {error}. Compare it with `pipeline prompts DIRECTORY`.") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise PromptError(f'{path}: {error}. An entry is: name = [weight, "meaning", minimum lines]') from error
    return options


def _validate_plan_options(options: dict[str, list[PlanOption]]) -> None:
    for length in options["lengths"]:
        if int(length.name) < 2 or int(length.name) % 2:
            raise ValueError(f"a length must be an even number of at least 2, got {length.name}")
    for table, entries in options.items():
        if not entries or not all(option.weight > 0 and option.min_lines >= 0 for option in entries):
            raise ValueError(f"the table [{table}] needs entries, with weights above 0")
