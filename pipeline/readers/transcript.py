"""The dialogue parser for API responses and transcript files.

An utterance is a line, with or without a speaker's label, and a blank line ends a dialogue.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipeline.readers.records import BOT_ROLES, USER_ROLES, alternate_turns

ROLE_LABEL = re.compile(
    rf"[abq]|system|{'|'.join(sorted(USER_ROLES | BOT_ROLES))}|#?(?:user|person|speaker) ?[ab12]#?", re.IGNORECASE
)
_NON_SPEAKER_LABEL = re.compile(
    r"listen|look|remember|note|warning|caution|important|tip|example|yes|no|ok|okay|well|sorry|wait|first|second"
    r"|(?:step|chapter|part) \d+|title|topic|scene|setting|situation",
    re.IGNORECASE,
)
_LABEL = re.compile(
    r"[*_]{0,2}(?P<speaker>\{\w{1,20}\}|#\w{1,20}#|[^\W\d_][\w.'’-]{0,19}(?: (?![a-z]{2})[\w.'’-]{1,20}){0,2}?)"
    r"(?: \([^()]{1,30}\))?[*_]{0,2}"
    r" ?(?:(?<!\d)[:：]|[:：](?!\d))(?!//)(?:\*\*(?!\w)|[*_]{1,2}(?=\s))?\s*"
)
_DIVIDER = re.compile(
    r"(?:```|~~~).*|[-*_=—][-*_=— ]{2,}|#{1,6}(?: .*|\d+)?"
    r"|[-*_=\[( ]{0,8}(?:\d{1,4}[.)] )?(?:dialog(?:ue)?|conversation|chat|example|scene) ?#?\d{1,4}"
    r"(?:[*_]{0,2} ?[-:.–—(].{0,80}(?<![.?!])|[-*_=\]):. ]{0,8})",
    re.IGNORECASE,
)
_PREAMBLE = re.compile(
    r".*:\**|.{0,30}\b(?:here|below) (?:are|is)\b.*\b(?:dialog(?:ue)?s|conversations|sentences)\b.*", re.IGNORECASE
)
_NUMBER = re.compile(r"\*{0,2}[(\[]?(\d{1,4})(?:[.)\]]\*{0,2}(?:\s+|$)|:?\*{0,2}$)")
_BULLET = re.compile(r"[-*•–—>]\s+")
_QUOTED = re.compile(r'["“]([^"“”]*)["”]')


class Line(NamedTuple):
    """One line: its full `text`, and the `utterance` after the possible label of `speaker`."""

    text: str
    speaker: str
    utterance: str


def is_role(speaker: str) -> bool:
    """Whether a label such as `A` or `User` is unambiguously a speaker label."""
    return ROLE_LABEL.fullmatch(speaker) is not None


def parse_line(text: str) -> Line:
    """Split off a bullet and a possible label. `find_speakers` decides whether the label names a speaker."""
    if bullet := _BULLET.match(text):
        text = text[bullet.end() :]
    text = _strip_quotes(text)
    label = _LABEL.match(text)
    if not label or _NON_SPEAKER_LABEL.fullmatch(label["speaker"]):
        return Line(text, "", text)
    return Line(text, label["speaker"].casefold(), _strip_quotes(text[label.end() :]))


def _strip_quotes(text: str) -> str:
    quoted = _QUOTED.fullmatch(text)
    return quoted[1].strip() if quoted else text


def _iter_paragraphs(lines: Iterable[str]) -> Iterator[list[str]]:
    """Runs of non-empty lines. An empty run marks a divider or several blank lines."""
    run: list[str] = []
    is_first_line = True
    for raw_line in lines:
        line = raw_line.strip()
        if is_first_line and line:
            is_first_line = False
            if _PREAMBLE.fullmatch(line) and not is_role(parse_line(line).speaker):
                continue
        if line and not _DIVIDER.fullmatch(line):
            run.append(line)
            continue
        yield run
        if line:
            yield []
        run = []
    yield run


def _remove_numbering(paragraphs: Iterable[list[str]]) -> Iterator[list[Line]]:
    """Remove the numbers of dialogues or of lines. Any other number is part of an utterance."""
    has_numbered_dialogues = False
    for paragraph in paragraphs:
        numbers = [_NUMBER.match(text) for text in paragraph]
        prefix_count = sum(number.end() < len(number.string) for number in numbers if number)
        has_numbered_lines = prefix_count == len(paragraph) > 1
        block: list[Line] = []
        for index, (text, number) in enumerate(zip(paragraph, numbers, strict=True)):
            if number:
                remainder = text[number.end() :]
                next_text = remainder or "".join(paragraph[index + 1 : index + 2])
                precedes_label = is_role(parse_line(next_text).speaker)
                if has_numbered_lines:
                    text = remainder
                elif precedes_label or (index == 0 and (has_numbered_dialogues or number[1] == "1")):
                    yield from (block, [])
                    has_numbered_dialogues = True
                    block = []
                    text = remainder
            if text and (line := parse_line(text)).text:
                block.append(line)
        yield block


def find_speakers(block: list[Line]) -> set[str]:
    """The labels in a block that do name speakers: roles, and names where at least two people take turns."""
    counts = Counter(line.speaker for line in block if line.speaker)
    roles = {speaker for speaker in counts if is_role(speaker)}
    if len(roles) > 1:
        return roles
    if len(counts) > 1 and counts.total() == len(block):
        return set(counts)
    repeated_speakers = {speaker for speaker, count in counts.items() if count > 1}
    is_one_third_labelled = 3 * counts.total() >= len(block)
    if len(counts) > 1 and (repeated_speakers or block[0].speaker) and is_one_third_labelled:
        return roles | set(list(counts)[:2]) | repeated_speakers
    return roles


def _merge_double_spaced_turns(run: list[list[Line]]) -> Iterator[list[Line]]:
    """Make dialogues of paragraphs that hold one labelled turn each. The same speaker twice starts another."""
    speakers = [paragraph[0].speaker for paragraph in run]
    if len(set(speakers)) == len(speakers) and not all(map(is_role, speakers)):
        yield from run
        return
    block: list[Line] = []
    for index, paragraph in enumerate(run):
        if index and speakers[index] == speakers[index - 1] == speakers[0]:
            yield block
            block = []
        block += paragraph
    yield block


def iter_blocks(lines: Iterable[str]) -> Iterator[list[Line]]:
    """The lines of each dialogue, also where labelled turns are double-spaced."""
    run: list[list[Line]] = []
    for block in _remove_numbering(_iter_paragraphs(lines)):
        if block and block[0].speaker and find_speakers(block) <= {block[0].speaker}:
            run.append(block)
            continue
        if run:
            yield from _merge_double_spaced_turns(run)
            run = []
        if block:
            yield block
    if run:
        yield from _merge_double_spaced_turns(run)


def extract_turns(block: list[Line]) -> tuple[str, ...]:
    """The turns of one dialogue. Among labelled lines, one with no label is a title or the rest of a wrapped line."""
    speakers = find_speakers(block)
    if len(speakers) < 2:
        texts = (line.utterance if line.speaker in speakers else line.text for line in block)
        return tuple(filter(None, texts))
    messages: list[tuple[str, str]] = []
    for line in block:
        if line.speaker in speakers:
            messages.append((line.speaker, line.utterance))
        elif messages:
            messages.append((messages[-1][0], line.text))
    return alternate_turns(messages)


def parse_dialogues(text: str) -> list[tuple[str, ...]]:
    """Every block of a text with its turns, the user's first. One-line blocks and a last user turn stay.

    A turn is empty only where a speaker's label has nothing after it.
    """
    return [turns for block in iter_blocks(re.split(r"\r\n?|\n", text)) if (turns := extract_turns(block))]
