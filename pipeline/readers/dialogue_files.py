"""Dialogues in plain text files: transcripts, and one dialogue per line."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

from pipeline.readers.records import Record, alternate_turns, build_dialogue, build_skipped, check_record_size
from pipeline.readers.transcript import ROLE_LABEL, Line, extract_turns, find_speakers, is_role, iter_blocks

SENTENCE_END = re.compile(r"[.?!。？！…]\W{0,3}$")
_TURN_SEPARATOR = re.compile(r"__eo[ut]__|<(?:eou|sep|eos)>|\[(?:eou|sep|eos)\]|</s>|(?<!\|)\|\|\|(?!\|)", re.I)
_INLINE_LABEL = re.compile(rf"(?:^|(?<=[\s|.?!]))({ROLE_LABEL.pattern}): ", re.IGNORECASE)
_MAX_TITLE_CHARS = 120
_MAX_SPEAKERS_WITH_ONE_TURN = 3
_MIN_TURNS_PER_SPEAKER = 1.5


def is_transcript(lines: Iterable[str]) -> bool:
    """Whether two thirds of a text, apart from its title, are dialogues with speaker labels."""
    dialogue_chars = 0
    other_chars = 0
    for index, block in enumerate(iter_blocks(lines)):
        char_count = sum(len(line.text) for line in block)
        is_title = index == 0 and char_count <= _MAX_TITLE_CHARS
        if _is_dialogue(block):
            dialogue_chars += char_count
        elif not is_title and not is_role(block[0].speaker):
            other_chars += char_count
    return dialogue_chars > 2 * other_chars


def read_transcript(lines: Iterable[str], *, require_labels: bool) -> Iterator[Record]:
    """One record per block of lines. With `require_labels`, a block without a speaker label is skipped."""
    buffered_chars = 0

    def iter_limited_lines() -> Iterator[str]:
        nonlocal buffered_chars
        for line_number, line in enumerate(lines, 1):
            buffered_chars += len(line)
            check_record_size(buffered_chars, f"line {line_number}")
            yield line

    for block in iter_blocks(iter_limited_lines()):
        buffered_chars = 0
        if require_labels and not find_speakers(block):
            yield build_skipped("no speaker label", (line.text for line in block))
        else:
            yield build_dialogue(extract_turns(block))


def split_dialogue_line(line: str) -> Sequence[str] | None:
    """The turns of a one-line dialogue: between markers such as `__eou__`, after inline labels, or between tabs."""
    line = line.strip()
    if "\n" in line:
        return None
    parts = [part.strip() for part in _TURN_SEPARATOR.split(line.removeprefix("<s>"))]
    if len(turns := list(filter(None, parts))) > 1 or "__eou__" in line:
        return turns
    if _INLINE_LABEL.match(line):
        messages = list(batched(_INLINE_LABEL.split(line)[1:], 2, strict=True))
        if len({speaker.casefold() for speaker, _ in messages}) > 1:
            return alternate_turns((speaker, text.rstrip(" |")) for speaker, text in messages)
    cells = [cell.strip() for cell in line.split("\t")]
    return cells if len(cells) > 1 and all(map(SENTENCE_END.search, cells)) else None


def has_dialogue_lines(lines: Sequence[str]) -> bool:
    """Whether most of the non-empty `lines` are one dialogue each."""
    return 2 * sum(split_dialogue_line(line) is not None for line in lines) > len(lines)


def read_dialogue_lines(lines: Iterable[str]) -> Iterator[Record]:
    for line in filter(None, map(str.strip, lines)):
        turns = split_dialogue_line(line) or [cell.strip() for cell in line.split("\t")]
        yield build_dialogue(turns)


def _is_dialogue(block: list[Line]) -> bool:
    """Whether speakers take turns in `block`. Plays, glossaries and forms have labels too."""
    speakers = find_speakers(block)
    labelled_lines = [line for line in block if line.speaker in speakers]
    if len(speakers) < 2:
        return False
    if all(map(is_role, speakers)):
        return True
    bare_label_count = sum(not line.utterance for line in labelled_lines)
    if 2 * bare_label_count >= len(labelled_lines):  # a play gives each name a line of its own
        return False
    if len(labelled_lines) >= _MIN_TURNS_PER_SPEAKER * len(speakers):
        return True
    has_sentence = any(SENTENCE_END.search(line.utterance) for line in labelled_lines)
    return len(speakers) <= _MAX_SPEAKERS_WITH_ONE_TURN and has_sentence
