"""Loads the bundled files in `vocab/data`."""

from pathlib import Path

DATA_DIRECTORY = Path(__file__).parent / "data"


def read_data_lines(name: str) -> list[str]:
    """The lines of a data file, without comments and empty lines."""
    lines = (DATA_DIRECTORY / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and line[0] != "#"]


def read_data_words(name: str) -> list[str]:
    return " ".join(read_data_lines(name)).split()


def load_core_words() -> list[str]:
    """The function, number and conversational words, which every list has."""
    return [word for kind in ("function", "number", "conversational") for word in read_data_words(f"{kind}_words.txt")]
