"""Chooses the reader for a file, and applies the checks that all records share."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TextIO

from pipeline.errors import PipelineError, escape_control_characters, format_error
from pipeline.readers import formats
from pipeline.readers.chat_logs import is_chat_log, read_chat_log
from pipeline.readers.csv_records import is_dialogue_header, iter_csv_rows
from pipeline.readers.dialogue_files import has_dialogue_lines, is_transcript, read_dialogue_lines, read_transcript
from pipeline.readers.fields import FieldSelection
from pipeline.readers.json_records import iter_json_rows
from pipeline.readers.markup import remove_ansi_escapes, remove_document_separators, starts_with_role_token
from pipeline.readers.messages import assign_roles, build_records
from pipeline.readers.parquet_records import iter_parquet_rows
from pipeline.readers.records import MAX_DIALOGUE_CHARS, Kind, Record, Skipped, build_skipped
from pipeline.readers.schemas import parse_rows
from pipeline.readers.text import iter_chunks, iter_lines, split_passages
from vocab.errors import UnreadableError
from vocab.readers.text_files import open_text

MAX_FILE_BYTES = 8 * 10**9
_SAMPLE_CHARS = 50_000
_BINARY_SAMPLE_CHARS = 8192
_TABLE_SAMPLE_LINES = 50
_JSON_START = re.compile(r'[\s\[]*\{\s*"[^"\n]*"\s*:|\s*\[[\s\[]*"[^"\n]*"\s*,')
_TAB_SEPARATED_PAIR = re.compile(r"(?=[^\t]*[^\W\d])[^\t]+\t(?=.*[^\W\d])[^\t]+")
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON escapes can encode one, and UTF-8 cannot


def read_file(path: Path, kind: Kind | None = None, fields: Mapping[str, str] | None = None) -> Iterator[Record]:
    """Stream the dialogues and passages of one file, with a `Skipped` for each unusable record.

    `kind` overrides the detection of dialogues or text. `fields` maps roles to field names: see `FieldSelection`.
    """
    try:
        for record in _read_records(path, kind, FieldSelection(fields or {})):
            yield from _finalize_record(record, kind)
    except (UnreadableError, RecursionError, OSError, *formats.DECOMPRESSION_ERRORS) as error:
        raise PipelineError(escape_control_characters(_describe_error(error, path))) from error


def _describe_error(error: Exception, path: Path) -> str:
    if isinstance(error, UnreadableError):
        return error.format_message(path)
    if isinstance(error, RecursionError):
        return f"{path}: a record is nested too deeply. Flatten or remove it."
    if isinstance(error, OSError) and error.strerror:
        return format_error(error)
    return f"{path}: cannot decompress the file ({error}). Download or compress it again."


def _read_records(path: Path, kind: Kind | None, selection: FieldSelection) -> Iterator[Record]:
    if path.exists() and not path.is_file():
        raise UnreadableError("this is not a regular file. Save the data in a file, and give its path.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnreadableError(f"the file is larger than {MAX_FILE_BYTES // 10**9} GB. Split it into smaller files.")
    if unsupported_reason := formats.find_unsupported_reason(path, sample=""):
        raise UnreadableError(unsupported_reason)
    if formats.is_parquet(path):
        yield from parse_rows(iter_parquet_rows(path, selection), kind, selection)
        return
    with open_text(path, formats.get_opener(path)) as file:
        yield from _read_text_file(file, path, kind, selection)


def _read_text_file(file: TextIO, path: Path, kind: Kind | None, selection: FieldSelection) -> Iterable[Record]:
    sample = remove_ansi_escapes(file.read(_SAMPLE_CHARS))
    file.seek(0)
    suffix = formats.get_format_suffix(path)
    if not sample.strip():
        return split_passages(iter_chunks(file))
    if "\0" in sample[:_BINARY_SAMPLE_CHARS]:
        raise UnreadableError("the file has NUL characters, as binary data and UTF-16 do. Save it as UTF-8 text.")
    if unsupported_reason := formats.find_unsupported_reason(path, sample):
        raise UnreadableError(unsupported_reason)
    if suffix in formats.JSON_SUFFIXES or (suffix not in formats.TABLE_SUFFIXES and _JSON_START.match(sample)):
        return parse_rows(iter_json_rows(file), kind, selection)
    if suffix in formats.TABLE_SUFFIXES:
        return parse_rows(iter_csv_rows(file, selection), kind, selection)
    return _read_plain_text(file, sample, kind, selection)


def _read_plain_text(file: TextIO, sample: str, kind: Kind | None, selection: FieldSelection) -> Iterable[Record]:
    sample_lines = sample.split("\n")
    non_empty_lines = [line for line in sample_lines if line.strip()]
    if starts_with_role_token(sample):
        hint = 'Save it as JSON Lines, with one dialogue in each "text" field.'
        raise UnreadableError(f"a chat template such as ChatML does not mark where its dialogues end. {hint}")
    if is_chat_log(non_empty_lines):
        return read_chat_log(iter_lines(file))
    has_labels = kind != "text" and is_transcript(sample_lines)
    is_table = not has_labels and _is_table(non_empty_lines, selection)
    if not is_table and has_dialogue_lines(non_empty_lines):
        return _remove_markup(read_dialogue_lines(iter_lines(file)))
    if has_labels:
        return _remove_markup(read_transcript(iter_lines(file), require_labels=kind is None))
    if is_table and (selection or kind != "text"):
        return parse_rows(iter_csv_rows(file, selection), kind, selection)
    if kind == "dialogues":
        return _remove_markup(read_transcript(iter_lines(file), require_labels=False))
    return split_passages(iter_chunks(file))


def _is_table(lines: list[str], selection: FieldSelection) -> bool:
    """Whether a text file starts with a known header, or has two tab-separated cells on every line."""
    header = re.split(r"[\t;,]", lines[0])
    if is_dialogue_header(header) or (selection and selection.matches_header(header)):
        return True
    return len(lines) > 1 and all(map(_TAB_SEPARATED_PAIR.fullmatch, lines[:_TABLE_SAMPLE_LINES]))


def _remove_markup(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        if isinstance(record, tuple) and any("<" in turn for turn in record):
            yield from build_records(assign_roles(record))
        else:
            yield record


def _finalize_record(record: Record, kind: Kind | None) -> Iterable[Record]:
    if isinstance(record, Skipped):
        return [record]
    text = record if isinstance(record, str) else "\n".join(record)
    if not text.isascii() and _SURROGATE.search(text):
        return [build_skipped("broken character", [_SURROGATE.sub("\ufffd", text)])]
    if isinstance(record, str):
        return filter(str.strip, [remove_document_separators(record)])
    if kind == "text":
        return split_passages([text])
    if sum(map(len, record)) > MAX_DIALOGUE_CHARS:
        return [build_skipped(f"over {MAX_DIALOGUE_CHARS:,} characters", record)]
    return [record]
