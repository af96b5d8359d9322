"""File formats by name and signature: compression, and the formats that are refused."""

import re
from collections.abc import Callable
from compression import bz2, gzip, lzma, zlib, zstd
from pathlib import Path
from typing import Any

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
TEXT_SUFFIXES = (".txt", ".md", *JSON_SUFFIXES, *TABLE_SUFFIXES)
DECOMPRESSION_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError, lzma.LZMAError)

_OPENER_BY_SUFFIX: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".zst": zstd.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_SUBTITLES_MESSAGE = (
    "subtitles (SRT, WebVTT, ASS) are not supported, since they name no speakers. Save the lines as text."
)
_MARKUP_MESSAGE = "HTML and XML are not supported. Save the text as a .txt file, for example with pandoc."
_DOCUMENTS_MESSAGE = "word processor and typesetting documents are not supported. Save the document as UTF-8 text."
_YAML_MESSAGE = "YAML is not supported. Convert it to JSON, for example with yq."
_UNSUPPORTED_REASON_BY_SUFFIX = {
    suffix: message
    for suffixes, message in {
        ".xlsx .xls .ods .numbers": 'spreadsheets are not supported. Save the sheet as "CSV UTF-8".',
        ".docx .doc .odt .rtf .pages .epub .tex": _DOCUMENTS_MESSAGE,
        ".pdf": "PDF is not supported. Save its text as a .txt file, for example with pdftotext.",
        ".zip .tgz .7z .tar .rar": "archives are not supported. Extract the files first.",
        ".srt .vtt .ass .ssa .sbv .sub .lrc .ttml": _SUBTITLES_MESSAGE,
        ".html .htm .xhtml .xml .svg .aiml .tmx": _MARKUP_MESSAGE,
        ".yml .yaml": _YAML_MESSAGE,
        ".toml .ini": "TOML and INI are not supported. Convert the data to JSON.",
        ".ipynb": "Jupyter notebooks are not supported. Export the notebook as Markdown.",
        ".eml .mbox": "email files (EML, mbox) are not supported. Save the message bodies as text.",
        ".arrow .feather": "Arrow files are not supported. Export the data as Parquet or JSON Lines.",
    }.items()
    for suffix in suffixes.split()
}
_UNSUPPORTED_REASON_BY_SIGNATURE = {
    re.compile(r"\s*(?:WEBVTT|\[Script Info\]|(?:\d+\s+)?\d+:\d\d[\d:,.]* --> \d)"): _SUBTITLES_MESSAGE,
    re.compile(r"\s*<(?:\?xml|!doctype html|html)\b", re.IGNORECASE): _MARKUP_MESSAGE,
    re.compile(r"\{\\rtf"): _DOCUMENTS_MESSAGE,
    re.compile(r"%YAML|(?:.*\n){0,20}?conversations:\n *- - "): _YAML_MESSAGE,
}


def get_opener(path: Path) -> Callable[..., Any]:
    """`open`, or its equivalent for the compression that the name of `path` indicates."""
    opener: Callable[..., Any] = _OPENER_BY_SUFFIX.get(path.suffix.lower(), open)
    return opener


def get_format_suffix(path: Path) -> str:
    """The suffix in lower case, ignoring compression: `.jsonl` for `a.jsonl.gz`."""
    is_compressed = path.suffix.lower() in _OPENER_BY_SUFFIX
    return (Path(path.stem) if is_compressed else path).suffix.lower()


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return get_format_suffix(path) == ".parquet" or file.read(5) == b"PAR1\x15"


def find_unsupported_reason(path: Path, sample: str) -> str | None:
    """Why the format of `path`, whose text starts with `sample`, cannot be imported. None if it can."""
    if message := _UNSUPPORTED_REASON_BY_SUFFIX.get(get_format_suffix(path)):
        return message
    return next(
        (message for signature, message in _UNSUPPORTED_REASON_BY_SIGNATURE.items() if signature.match(sample)), None
    )
