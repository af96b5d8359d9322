"""Record schemas, the same for JSON, Parquet and CSV: a table of predicates and parsers over one stream of rows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import Any, NamedTuple

from pipeline.readers.dialogue_files import is_transcript, split_dialogue_line
from pipeline.readers.fields import (
    FIELD_HINT,
    Fields,
    FieldSelection,
    find_numbered_fields,
    find_qa_fields,
    get_fields,
    has_known_schema,
)
from pipeline.readers.markup import parse_chat_template
from pipeline.readers.messages import (
    BAD_REPLY,
    assign_roles,
    build_records,
    decode_cell,
    extract_text,
    is_false,
    is_message_list,
    is_string_list,
    parse_answer,
    parse_exchange,
    parse_messages,
    parse_question,
    parse_turn,
)
from pipeline.readers.records import (
    IdentifiedDialogue,
    Kind,
    Message,
    Record,
    Row,
    Skipped,
    build_skipped,
    check_record_size,
    format_names,
    get_role,
)
from pipeline.readers.text import split_passages
from pipeline.readers.transcript import parse_line
from vocab.errors import UnreadableError

_MESSAGE_ROW_ROLES = {"speaker", "text", "thread", "label", "weight"}


class RawRecord(NamedTuple):
    """One value of a file, its fields by role, and the `kind` that the user asked for."""

    value: Any
    fields: Fields
    kind: Kind | None


class Schema(NamedTuple):
    matches: Callable[[RawRecord], object]
    parse: Callable[[RawRecord], Iterable[Record]]


def parse_rows(rows: Iterable[Row], kind: Kind | None, selection: FieldSelection) -> Iterator[Record]:
    """The records of `rows`. Consecutive rows of one message each form one dialogue."""
    if selection:
        rows = chain.from_iterable(_apply_selection(row, selection) for row in rows)
    return _parse_rows(rows, kind)


def _parse_rows(rows: Iterable[Row], kind: Kind | None) -> Iterator[Record]:
    raw_records = ((row.location, RawRecord(row.value, get_fields(row.value), kind)) for row in rows)
    for thread, group in groupby(raw_records, lambda entry: _get_thread_key(entry[1].fields)):
        for location, raw in [_group_messages(group)] if thread else group:
            try:
                yield from _parse_record(raw)
            except UnreadableError as error:
                raise UnreadableError(str(error), location) from error


def _parse_record(raw: RawRecord) -> Iterable[Record]:
    for schema in SCHEMAS:
        if schema.matches(raw):
            return schema.parse(raw)
    raise _build_schema_error(raw)


def _apply_selection(row: Row, selection: FieldSelection) -> Iterator[Row]:
    """`row` reduced to the selected fields. A container gives one row per record in it."""
    if fields := selection.select_fields(row.value):
        yield Row(row.location, fields)
        return
    candidates = [list(row.value.values()), *row.value.values()] if isinstance(row.value, dict) else [row.value]
    for children in candidates:
        if isinstance(children, list) and children and selection.select_fields(children[0]):
            for child in children:
                yield from _apply_selection(Row(row.location, child), selection)
            return
    available = format_names(row.value) if isinstance(row.value, dict) else "unnamed"
    message = f"the record has no field {format_names(selection.names.values())}; its fields are {available}."
    raise UnreadableError(f"{message} Correct --field.", row.location)


def _get_thread_key(fields: Fields) -> tuple[Any] | None:
    """For a row that is a single message, the ID of its dialogue, which may be None."""
    is_message_row = "speaker" in fields and "text" in fields and fields.keys() <= _MESSAGE_ROW_ROLES
    return (fields.get("thread"),) if is_message_row else None


def _group_messages(group: Iterator[tuple[str, RawRecord]]) -> tuple[str, RawRecord]:
    location, first = next(group)
    messages = []
    char_count = 0
    for raw in chain([first], (raw for _, raw in group)):
        messages.append(raw.value)
        char_count += len(extract_text(raw.value))
        check_record_size(char_count, location)
    return location, RawRecord(messages, {}, first.kind)


# Containers


def _find_children(raw: RawRecord) -> list[Any] | None:
    """The records inside a container: `{"data": [...]}`, `{"dialogues": [...]}` or an object keyed by ID."""
    dialogues = raw.fields.get("dialogue")
    if isinstance(dialogues, list) and dialogues:
        return dialogues if all(map(_is_whole_dialogue, dialogues)) else None
    if not isinstance(raw.value, dict) or not raw.value:
        return None
    if has_known_schema(raw.value):
        return _transpose_columns(raw.value)
    values = list(raw.value.values())
    if all(_is_record(value) or is_message_list(value) for value in values):
        return values
    lists = [value for value in values if isinstance(value, list) and value and _is_record(value[0])]
    return lists[0] if len(lists) == 1 else None


def _transpose_columns(columns: dict[str, Any]) -> list[Any] | None:
    """The rows of a pandas frame in its default JSON layout, `{column: {row number: value}}`."""
    for column in columns.values():
        if not (isinstance(column, dict) and column and all(str(key).isdigit() for key in column)):
            return None
    row_numbers = next(iter(columns.values()))
    return [{name: column.get(number) for name, column in columns.items()} for number in row_numbers]


def _is_whole_dialogue(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and not (len(value) == 2 and get_role(str(value[0])) in ("user", "bot", "system"))
    return "dialogue" in get_fields(value)


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and has_known_schema(value)


def _parse_container(raw: RawRecord) -> Iterable[Record]:
    return _parse_rows((Row("", child) for child in _find_children(raw) or ()), raw.kind)


# Dialogues


def _is_marked_bad(raw: RawRecord) -> bool:
    """KTO and stepwise data. Elsewhere than beside `completion` or in `kto_tag`, a label of 0 is a class number."""
    label = raw.fields.get("label")
    if label is None or not (find_qa_fields(raw.fields) or "dialogue" in raw.fields):
        return False
    if "completions" in raw.value and isinstance(label, list):
        return any(map(is_false, label))
    is_flag = str(label).isalpha() or "completion" in raw.value or "kto_tag" in raw.value
    return is_flag and is_false(label)


def _skip_bad_reply(raw: RawRecord) -> Iterable[Record]:
    texts = (extract_text(raw.fields.get(role)) for role in ("dialogue", "question", "answer"))
    return [build_skipped(BAD_REPLY, filter(None, texts))]


def _parse_preference(raw: RawRecord) -> Iterable[Record]:
    """`chosen` is the reply to the prompt, or a whole dialogue that repeats the prompt."""
    chosen = parse_turn(raw.fields["chosen"], "bot")
    if qa_roles := find_qa_fields(raw.fields):
        messages = _parse_history(raw) + parse_question(raw.fields, qa_roles[0])
    else:
        messages = parse_messages(raw.fields.get("dialogue") or [])
    while messages and get_role(messages[-1][0]) == "bot":
        messages.pop()
    if questions := _list_questions(chosen):
        prompt_questions = _list_questions(messages)
        repeats_prompt = len(prompt_questions) <= 1 or prompt_questions[0] == questions[0]
        messages = [] if repeats_prompt else messages[:-1]
    elif not messages and isinstance(raw.fields["chosen"], str) and not qa_roles:
        return _parse_text(RawRecord(raw.fields["chosen"], {}, raw.kind))
    return build_records(messages + chosen)


def _list_questions(messages: list[Message]) -> list[str]:
    return [text.strip() for speaker, text in messages if get_role(speaker) == "user"]


def _has_dialogue(raw: RawRecord) -> bool:
    dialogue = raw.fields.get("dialogue")
    return bool(dialogue) and (isinstance(decode_cell(dialogue), list) or not find_qa_fields(raw.fields))


def _parse_dialogue(raw: RawRecord) -> Iterable[Record]:
    """An answer field completes a dialogue that ends with the user's turn."""
    messages = parse_messages(raw.fields["dialogue"])
    answer = raw.fields.get("answer")
    if answer and messages and get_role(messages[-1][0]) == "user" and is_message_list(raw.fields["dialogue"]):
        messages += parse_answer(raw.fields, "answer")
    records = list(build_records(messages))
    if len(records) == 1 and isinstance(records[0], tuple) and isinstance(raw.value.get("id"), str):
        dialogue = IdentifiedDialogue(records[0])
        dialogue.id = raw.value["id"]
        return [dialogue]
    return records


def _has_parallel_lists(raw: RawRecord) -> bool:
    questions = raw.fields.get("question")
    answers = raw.fields.get("answer")
    if not isinstance(questions, list) or not isinstance(answers, list):
        return False
    return is_string_list(questions) and is_string_list(answers) and len(questions) == len(answers)


def _parse_parallel_lists(raw: RawRecord) -> Iterable[Record]:
    turns = chain.from_iterable(zip(raw.fields["question"], raw.fields["answer"], strict=True))
    return build_records(assign_roles(map(extract_text, turns)))


def _has_pair(raw: RawRecord) -> bool:
    return any(raw.fields[role] for role in find_qa_fields(raw.fields) or ())


def _parse_pair(raw: RawRecord) -> Iterable[Record]:
    fields = raw.fields
    if "completions" in raw.value and isinstance(fields.get("label"), list):  # the steps of one reply
        fields = fields | {"answer": extract_text(fields["answer"])}
    question_role, answer_role = find_qa_fields(fields) or ("question", "answer")
    return build_records(_parse_history(raw) + parse_exchange(fields, question_role, answer_role))


def _parse_history(raw: RawRecord) -> list[Message]:
    history = raw.fields.get("history")
    return parse_messages(history) if history and history != "[]" else []


def _has_history_and_answer(raw: RawRecord) -> bool:
    return bool(raw.fields.get("history")) and "answer" in raw.fields


def _parse_history_and_answer(raw: RawRecord) -> Iterable[Record]:
    return build_records(parse_exchange(raw.fields, "history", "answer"))


def _find_turn_fields(raw: RawRecord) -> tuple[str, ...]:
    return find_numbered_fields(tuple(raw.value)) if isinstance(raw.value, dict) else ()


def _parse_turn_fields(raw: RawRecord) -> Iterable[Record]:
    turns = [extract_text(raw.value[name]) for name in _find_turn_fields(raw)]
    while turns and not turns[-1]:
        turns.pop()
    return build_records(parse_messages(turns))


# Text


def _parse_text(raw: RawRecord) -> Iterable[Record]:
    """A passage, unless the text is a rendered chat template or a transcript."""
    text = extract_text(raw.value)
    is_dialogue = raw.kind == "dialogues" or bool(parse_chat_template(text) or split_dialogue_line(text))
    if raw.kind is None and not is_dialogue and parse_line(text.lstrip()[:100]).speaker:
        is_dialogue = is_transcript(text.splitlines())
    if is_dialogue or not text.strip():
        return build_records(parse_messages(text))
    return split_passages([text])


# Unusable records


def _is_empty(raw: RawRecord) -> bool:
    return raw.value is None or raw.value == {} or "dialogue" in raw.fields or bool(find_qa_fields(raw.fields))


def _parse_incomplete_pair(raw: RawRecord) -> Iterable[Record]:
    """A missing side is a drop, unless another field could hold it."""
    role = "question" if "question" in raw.fields else "answer"
    if any(
        isinstance(content, str | list) and content for name, content in raw.value.items() if _is_unknown_field(name)
    ):
        raise _build_schema_error(raw)
    return [build_skipped("empty answer" if role == "question" else "empty question", [extract_text(raw.fields[role])])]


def _is_unknown_field(name: str) -> bool:
    is_metadata = name.casefold().endswith(("id", "source", "category", "topic", "system", "name"))
    return not is_metadata and not get_fields({name: ""})


def _build_schema_error(raw: RawRecord) -> UnreadableError:
    if isinstance(raw.value, dict):
        return UnreadableError(f"no dialogue or text in the fields {format_names(raw.value)}. {FIELD_HINT}")
    return UnreadableError(f"the value {raw.value} is not a record. Write each record as an object.")


# The first schema that matches parses the record.
SCHEMAS = (
    Schema(_find_children, _parse_container),
    Schema(lambda raw: isinstance(raw.value, list), lambda raw: build_records(parse_messages(raw.value))),
    Schema(_is_marked_bad, _skip_bad_reply),
    Schema(lambda raw: isinstance(raw.fields.get("chosen"), str | list | dict), _parse_preference),
    Schema(_has_dialogue, _parse_dialogue),
    Schema(_has_parallel_lists, _parse_parallel_lists),
    Schema(_has_pair, _parse_pair),
    Schema(_has_history_and_answer, _parse_history_and_answer),
    Schema(_find_turn_fields, _parse_turn_fields),
    Schema(
        lambda raw: is_message_list(raw.fields.get("text")),
        lambda raw: build_records(parse_messages(raw.fields["text"])),
    ),
    Schema(lambda raw: "text" in raw.fields or isinstance(raw.value, str), _parse_text),
    Schema(_is_empty, lambda raw: [Skipped("empty record")]),
    Schema(lambda raw: raw.fields.keys() & {"question", "answer"}, _parse_incomplete_pair),
)
