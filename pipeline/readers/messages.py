"""Converts the value of a field into messages, and messages into a dialogue of utterances only."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from pipeline.readers.dialogue_files import split_dialogue_line
from pipeline.readers.fields import Fields, find_qa_fields, get_fields
from pipeline.readers.markup import extract_utterance, parse_chat_template, remove_ansi_escapes
from pipeline.readers.records import (
    NON_SPEECH_ROLES,
    Message,
    Record,
    alternate_turns,
    build_dialogue,
    build_skipped,
    get_role,
)
from pipeline.readers.transcript import extract_turns, find_speakers, iter_blocks, parse_line
from vocab.errors import UnreadableError

BAD_REPLY = "reply marked bad"
_BAD_REPLY_SPEAKER = "\0bad reply"  # marks a message with `weight: 0`
_ROLE_BY_PARITY = ("user", "bot")
_TEXT_PART_TYPES = (None, "text", "input_text", "output_text")
_NON_SPEECH_TYPE = re.compile(r"reasoning|thinking|.*(?:tool|function|_call).*")
_TOOL_CALL_FIELDS = ("tool_calls", "function_call", "reasoning_content", "reasoning", "thinking")
_SPEAKER_FIELDS = ("agent", "author", "name", "character", "speaker_id", "user")  # speakers only within a dialogue
_JSON_LIST_START = re.compile(r'\s*\[\s*(?:\{\s*"|"|\[\s*")')
_PYTHON_LIST_START = re.compile(r"\s*\[\s*(?:\{\s*)?'")
_MESSAGE_LIST_START = re.compile(
    r"""(?s)\s*\[\s*\{\s*["'](?:role|from|content)["'].*["'](?:user|human|assistant|gpt)["']"""
)
_LEADING_LABEL = re.compile(r"([^:：]{1,30}+)[:：]")
_QA_LABELS = {"user": ("q", "question"), "bot": ("a", "answer")}


def extract_text(value: Any) -> str:
    """The text of a string, a number or a list of content parts. Images, reasoning and tool calls have none."""
    if isinstance(value, str):
        return remove_ansi_escapes(value).replace("\r\n", "\n")
    if isinstance(value, list):
        return "\n".join(filter(None, map(extract_text, filter(_is_text_part, value))))
    if isinstance(value, dict):
        return extract_text(get_fields(value).get("text"))
    return "" if value is None else str(value)


def is_false(value: Any) -> bool:
    """Whether a flag is false or 0, as a JSON value or as a table cell."""
    return value is not None and str(value).lower() in ("false", "0", "0.0")


def is_message(value: Any) -> bool:
    fields = get_fields(value)
    return "speaker" in fields or ("text" in fields and any(name in value for name in _SPEAKER_FIELDS))


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_message, value))


def is_string_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)


def decode_cell(value: Any) -> Any:
    """The list that a string holds as JSON, or else `value`."""
    if isinstance(value, str) and _JSON_LIST_START.match(value):
        with suppress(ValueError):
            return json.loads(value)
    return value


def parse_messages(value: Any) -> list[Message]:
    """The messages of a whole dialogue: a list, that list as JSON, a rendered chat template or a transcript."""
    value = decode_cell(value)
    if isinstance(value, list):
        return _parse_strings(value) if is_string_list(value) else list(_parse_items(value))
    if not isinstance(value, str):
        raise UnreadableError("a dialogue is neither a list of messages nor a transcript. Make it a list.")
    if _JSON_LIST_START.match(value) or _PYTHON_LIST_START.match(value):
        raise UnreadableError("the list of messages in a cell is not valid JSON. Export the data as JSON Lines.")
    text = extract_text(value)
    if messages := parse_chat_template(text):
        return messages
    turns = split_dialogue_line(text) or extract_turns(list(chain.from_iterable(iter_blocks(text.splitlines()))))
    return assign_roles(turns)


def parse_turn(value: Any, role: str) -> list[Message]:
    """The messages of a question or answer field, which holds one turn of `role` or part of a dialogue."""
    if isinstance(value, dict):
        value = [value] if is_message(value) else get_fields(value).get("dialogue", value)
    if _MESSAGE_LIST_START.match(value) if isinstance(value, str) else is_message_list(value):
        return parse_messages(value)
    text = extract_text(value)
    return parse_chat_template(text) or [(role, text)]


def parse_exchange(fields: Fields, question_role: str, answer_role: str) -> list[Message]:
    return parse_question(fields, question_role) + parse_answer(fields, answer_role)


def parse_question(fields: Fields, question_role: str) -> list[Message]:
    """An `input` follows its instruction, and a list of strings is a dialogue that ends with the user's turn."""
    question = fields[question_role]
    if is_string_list(question):
        messages = assign_roles([extract_text(turn) for turn in question], offset=len(question) + 1)
    else:
        messages = parse_turn(question, "user")
    if question_role == "question" and messages and (input_text := extract_text(fields.get("input"))):
        speaker, text = messages.pop()
        messages.append((speaker, f"{text}\n{input_text}"))
    return messages


def parse_answer(fields: Fields, answer_role: str) -> list[Message]:
    return parse_turn(_choose_answer(fields[answer_role], fields.get("ratings")), "bot")


def assign_roles(turns: Iterable[str], offset: int = 0) -> list[Message]:
    """`turns` as alternating messages, the user's first if `offset` is even."""
    return [(_ROLE_BY_PARITY[index % 2], turn) for index, turn in enumerate(turns, offset)]


def build_records(messages: list[Message]) -> list[Record]:
    """The dialogue of `messages` up to the first reply that is marked bad, and a `Skipped` for that reply."""
    spoken_messages: list[Message] = []
    for speaker, text in _remove_labels(messages):
        utterance = extract_utterance(text, is_user=get_role(speaker) == "user")
        if text.strip() and not utterance.strip():
            continue
        if speaker == _BAD_REPLY_SPEAKER:
            prefix = build_dialogue(alternate_turns(spoken_messages))
            skipped = build_skipped(BAD_REPLY, [utterance])
            return [prefix, skipped] if isinstance(prefix, tuple) else [skipped]
        spoken_messages.append((speaker, utterance))
    return [build_dialogue(alternate_turns(spoken_messages))]


def _remove_labels(messages: list[Message]) -> Iterator[Message]:
    """Strip a label that repeats the speaker. `A:` is a label only in answer to a `Q:`."""
    has_question_label = False
    for speaker, text in messages:
        if match := _LEADING_LABEL.match(text):
            label = match[1].strip().casefold()
            role = get_role(speaker)
            is_qa_label = label in _QA_LABELS.get(role, ()) and (role == "user" or has_question_label)
            has_question_label |= is_qa_label
            if is_qa_label or get_role(label) == role:
                text = text[match.end() :]
        yield speaker, text


def _choose_answer(answer: Any, ratings: Any) -> Any:
    """Of alternative answers, the one with the highest rating, or else the first."""
    if isinstance(answer, dict) and is_string_list(answer.get("text")):
        answer = answer["text"]
    if not isinstance(answer, list) or not answer or is_message_list(answer):
        return answer
    if all(isinstance(part, dict) and "type" in part for part in answer):
        return answer
    if isinstance(ratings, list) and len(ratings) == len(answer):
        scores = [rating if isinstance(rating, int | float) else float("-inf") for rating in ratings]
        return answer[scores.index(max(scores))]
    return answer[0]


def _parse_strings(items: list[str]) -> list[Message]:
    """A list of turns. Labels decide the speakers if there are two or more; otherwise positions do."""
    texts = [extract_text(item).strip() for item in items]
    if parse_line(texts[0]).speaker:
        lines = [parse_line(text) for text in texts]
        speakers = find_speakers(lines)
        if len(speakers) > 1:
            return assign_roles(extract_turns(lines))
        if all(line.speaker in speakers for line in lines):
            return [(line.speaker, line.utterance) for line in lines]
    return assign_roles(texts)


def _parse_items(items: list[Any]) -> Iterator[Message]:
    for index, item in enumerate(items):
        default_role = _ROLE_BY_PARITY[index % 2]
        if isinstance(item, str):
            yield default_role, extract_text(item)
        elif isinstance(item, list):
            yield from _parse_pair(item)
        elif item is not None:
            yield from _parse_object(item, default_role)


def _parse_pair(item: list[Any]) -> list[Message]:
    """`[question, answer]`, or `[speaker, text]`."""
    if len(item) != 2 or not is_string_list(item):
        hint = "Select the turns by position, such as --field dialogue=1."
        raise UnreadableError(f"a dialogue contains a nested list that is not a question and an answer. {hint}")
    first, second = map(extract_text, item)
    if get_role(first) in _ROLE_BY_PARITY or first.casefold() in NON_SPEECH_ROLES:
        return [(first, second)]
    return assign_roles([first, second])


def _parse_object(item: Any, default_role: str) -> list[Message]:
    fields = get_fields(item)
    if "speaker" not in fields and (qa_roles := find_qa_fields(fields)):
        return parse_exchange(fields, *qa_roles)
    if isinstance(item, dict):
        if _NON_SPEECH_TYPE.fullmatch(str(item.get("type"))) or item.get("channel") == "analysis":
            return []
        text = extract_text(fields.get("text"))
        has_parts = isinstance(fields.get("text"), list) and bool(fields["text"])
        if not text and (has_parts or any(map(item.get, _TOOL_CALL_FIELDS))):
            return []
        if "text" in fields:
            speaker = _get_speaker(item, fields) or default_role
            is_bad_reply = is_false(fields.get("weight")) and get_role(speaker) == "bot"
            return [(_BAD_REPLY_SPEAKER if is_bad_reply else speaker, text)]
    hint = "Select its fields with --field dialogue=NAME --field speaker=NAME --field text=NAME."
    raise UnreadableError(f"a message has no text field. {hint}")


def _get_speaker(item: dict[str, Any], fields: Fields) -> str:
    speaker = fields.get("speaker")
    if speaker is None:
        speaker = next((item[name] for name in _SPEAKER_FIELDS if item.get(name) is not None), "")
    if isinstance(speaker, dict):
        speaker = speaker.get("role") or speaker.get("name") or ""
    return str(speaker).strip()


def _is_text_part(part: Any) -> bool:
    return not isinstance(part, dict) or (part.get("type") in _TEXT_PART_TYPES and not part.get("thought"))
