"""Chat exports with a timestamp on each message: WhatsApp on Android and iOS, and logs of the same form."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pipeline.readers.records import Message, Record, alternate_turns, build_dialogue, build_skipped, check_record_size

_DATE = r"\d{1,4}[./-] ?\d{1,2}[./-] ?\d{1,4}\.?"
_AM_PM = r"(?:[ap]\.?\s?m\.?|[上下]午|午[前後]|오[전후])"
_TIME = rf"(?:{_AM_PM}\s?)?\d{{1,2}}[:.]\d\d(?:[:.]\d\d)?(?:\s?{_AM_PM})?"
_TIMESTAMP = re.compile(
    rf"[\u200e\u200f\ufeff]*(?:\[(?:(?P<ios_date>{_DATE}),?\s)?{_TIME}(?:,\s(?P<trailing_date>{_DATE}))?\]"
    rf"|(?P<android_date>{_DATE}),?\s{_TIME}(?:\s[-–])?)\s",
    re.IGNORECASE,
)
_SENDER = re.compile(r"(?:<(?P<nickname>[^<>\s]{1,40})>|(?P<name>[^:\"“]{1,60}):)(?:\s|$)")
_LOG_LEVEL = re.compile(r"\W*(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|CRITICAL)\b")
# iOS starts every notice and attachment with U+200E. Android puts attachments in angle brackets, in any language.
_NOTICE = re.compile(
    r"\u200e.*|<[^<>]+>|null|\S+\.\w{2,4} \([^()]+\)|(?:This message was deleted|You deleted this message)\.?"
    r"|(?:image|video|audio|sticker|GIF|document) omitted|Missed (?:voice|video) call|POLL:|location: http\S+"
    r"|Messages and calls are end-to-end encrypted.*"
)
_TRAILING_NOTICE = re.compile(r"\u200e(?:<[^<>]*>|\w+ omitted)$|<This message was edited>$")
_MAX_TITLE_LINES = 3


def is_chat_log(lines: Sequence[str]) -> bool:
    """Whether the non-empty `lines` start with a timestamp, and most timestamps are followed by a sender."""
    if not any(map(_TIMESTAMP.match, lines[: _MAX_TITLE_LINES + 1])):
        return False
    bodies = [line[match.end() :] for line in lines if (match := _TIMESTAMP.match(line))]
    message_count = sum(bool(_SENDER.match(body)) and not _LOG_LEVEL.match(body) for body in bodies)
    return message_count >= 2 and 3 * message_count >= len(bodies)


def read_chat_log(lines: Iterable[str]) -> Iterator[Record]:
    """One dialogue per calendar day, and a `Skipped` for each attachment or notice."""
    messages: list[Message] = []
    current_date = None
    sender = None
    char_count = 0
    for line_number, line in enumerate(lines, 1):
        text = line.strip()
        if timestamp := _TIMESTAMP.match(line):
            date = timestamp["ios_date"] or timestamp["trailing_date"] or timestamp["android_date"]
            if messages and date != current_date:
                yield build_dialogue(alternate_turns(messages))
                messages = []
                char_count = 0
            current_date = date
            sender, text = _split_sender(line[timestamp.end() :].strip())
            if sender is None:
                yield build_skipped("attachment or notice", [text])
        if sender is not None and text:
            messages.append((sender, _TRAILING_NOTICE.sub("", text)))
            char_count += len(text)
            check_record_size(char_count, f"line {line_number}")
    if messages:
        yield build_dialogue(alternate_turns(messages))


def _split_sender(body: str) -> tuple[str | None, str]:
    """The sender and the text of a message. A notice or an attachment has no sender."""
    match = _SENDER.match(body)
    if match is None or _NOTICE.fullmatch(body[match.end() :]):
        return None, body
    return match["nickname"] or match["name"], body[match.end() :]
