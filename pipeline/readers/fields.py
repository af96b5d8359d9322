"""Field names: the aliases that are recognized, and the user's own selection with `--field`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from pipeline.errors import PipelineError

SELECTABLE_ROLES = ("question", "answer", "dialogue", "text", "speaker", "thread")
FIELD_HINT = "Select them with --field question=NAME --field answer=NAME, --field dialogue=NAME or --field text=NAME."

# Names are compared in lower case, without spaces and punctuation. The first pattern that matches decides.
_ALIASES = {
    "dialogue": r"messages|conversations?|dialog(ue)?s?|turns|utterances|chat|transcript",
    "question": r"(user|customer|human)?(question|prompt|instruction|query|request)s?(text)?|q|problem"
    r"|frage|pregunta|pergunta|domanda|vraag|вопрос|질문|質問|问题|問題|câuhỏi",
    "answer": r"(bot|assistant|agent|ai|model)?(answer|response|completion|output)s?(text)?|a|(bot)?reply|replies"
    r"|generations?|solution|antwort|respuesta|resposta|risposta|antwoord|réponse|ответ|답변|대답|回答|答案"
    r"|(câu)?trảlời",
    "input": r"(user)?inputs?(text)?|context",
    "user": r"(user|human|customer)(message|text|utterance)?",
    "bot": r"(bot|chatbot|assistant|agent|gpt|ai)(message|text|utterance)?|targets?(text)?",
    "chosen": r"(chosen|preferred)(response|answer|output|completion|reply)?|(response|answer)chosen",
    "history": r"(chat|conversation|dialog|dialogue)?history",
    "label": r"labels?|ktotag",
    "ratings": r"ratings",
    "weight": r"weight|loss|train|training",
    "speaker": r"role|from|speaker|sender",
    "text": r"text|content|value|message|utterance|parts",
    "thread": r"(conversation|conv|dialog|dialogue|chat|thread)id",
}
_NUMBERED_NAME = re.compile(r"(?P<stem>.*\D)(?P<number>\d{1,4})")
_TURN_STEM = re.compile(r".*(turn|utterance|message|sentence|line)")
_MIN_NUMBERED_FIELDS = 3  # `sentence1` and `sentence2` alone are a classification pair

type Fields = dict[str, Any]


@lru_cache(maxsize=1024)
def classify_field(name: str) -> str | None:
    """The role of the field `name`, which is a key of `_ALIASES`, or None."""
    normalized_name = _normalize_name(name)
    return next((role for role, pattern in _ALIASES.items() if re.fullmatch(pattern, normalized_name)), None)


def get_fields(value: Any) -> Fields:
    """The values of an object by role. Of two fields with one role, the first that is not empty is used."""
    fields: Fields = {}
    if isinstance(value, dict):
        for name, content in value.items():
            role = classify_field(str(name))
            if role and fields.get(role) in (None, ""):
                fields[role] = content
    return fields


def find_qa_fields(roles: Iterable[str | None]) -> tuple[str, str] | None:
    """The two of `roles` that hold a question and its answer."""
    return _find_qa_fields(tuple(roles))


@lru_cache(maxsize=256)
def _find_qa_fields(roles: tuple[str | None, ...]) -> tuple[str, str] | None:
    answer = next((role for role in ("chosen", "answer", "bot") if role in roles), None)
    if answer is None:
        return None
    candidates = ("question", "input", "user", "text") if answer == "answer" else ("question", "input", "user")
    return next(((role, answer) for role in candidates if role in roles), None)


@lru_cache(maxsize=64)
def find_numbered_fields(names: tuple[str, ...]) -> tuple[str, ...]:
    """The fields that each hold one turn, in order: `turn1, turn2, ...` or `question1, answer1, question2, ...`."""
    turns = []
    for name in names:
        if match := _NUMBERED_NAME.fullmatch(_normalize_name(str(name))):
            role = classify_field(match["stem"])
            if role in ("question", "user", "answer", "bot") or _TURN_STEM.fullmatch(match["stem"]):
                turns.append((int(match["number"]), role in ("answer", "bot"), name, match["stem"]))
    stems = {stem for *_, stem in turns}
    reply_count = sum(is_reply for _, is_reply, *_ in turns)
    is_sequence = len(stems) == 1 and classify_field(*stems) in (None, "text") and len(turns) >= _MIN_NUMBERED_FIELDS
    is_alternating = len(stems) == 2 and 2 * reply_count == len(turns)
    return tuple(name for _, _, name, _ in sorted(turns)) if is_sequence or is_alternating else ()


def has_known_schema(names: Iterable[str]) -> bool:
    """Whether a record with the fields `names` can be read without `--field`."""
    return _has_known_schema(tuple(names))


@lru_cache(maxsize=64)
def _has_known_schema(names: tuple[str, ...]) -> bool:
    roles = set(map(classify_field, names))
    return bool(find_qa_fields(roles) or roles & {"dialogue", "text", "chosen"} or find_numbered_fields(names))


@dataclass(frozen=True)
class FieldSelection:
    """The field for each role: a name, a position from 1, a path such as `data.text`, or a pattern such as `turn*`."""

    names: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for role in self.names:
            if role not in SELECTABLE_ROLES:
                raise PipelineError(f"{role!r} is not a field role. Use one of: {', '.join(SELECTABLE_ROLES)}.")
        if ("question" in self.names) != ("answer" in self.names):
            raise PipelineError("Only one of the question and answer fields is selected. Select both.")
        if self.names and not self.names.keys() & {"question", "dialogue", "text"}:
            raise PipelineError("No selected field holds text. Select a text, dialogue or question field too.")

    def __bool__(self) -> bool:
        return bool(self.names)

    def matches_header(self, cells: list[str]) -> bool:
        """Whether `cells` contains every selected name. Positions alone select a table without a header."""
        header = dict.fromkeys(cells, "")
        names = [name for name in self.names.values() if not name.isdecimal()]
        return bool(names) and all(_select_value(header, name) is not _MISSING for name in names)

    def select_fields(self, value: Any) -> Fields | None:
        """The selected fields of `value` by role, or None if it has none of them."""
        if "dialogue" not in self.names:
            return self._select_roles(value, self.names) or None
        dialogue = _select_value(value, self.names["dialogue"])
        if dialogue is _MISSING:
            return None
        message_roles = [role for role in self.names if role != "dialogue"]
        if message_roles and isinstance(dialogue, list):
            dialogue = [self._select_roles(message, message_roles) or message for message in dialogue]
        return {"dialogue": dialogue}

    def _select_roles(self, value: Any, roles: Iterable[str]) -> Fields:
        fields = {role: _select_value(value, self.names[role]) for role in roles}
        return {role: content for role, content in fields.items() if content is not _MISSING}


_MISSING = object()


def _select_value(value: Any, name: str) -> Any:
    if not isinstance(value, dict | list):
        return _MISSING
    if isinstance(value, dict):
        by_name = {str(key).casefold(): content for key, content in value.items()}
        if name.casefold() in by_name:
            return by_name[name.casefold()]
        if "*" in name:
            matches = [content for key, content in by_name.items() if fnmatchcase(key, name.casefold())]
            return matches or _MISSING
    if name.isdecimal():
        contents = list(value.values()) if isinstance(value, dict) else value
        return contents[int(name) - 1] if 1 <= int(name) <= len(contents) else _MISSING
    parent, _, child = name.partition(".")
    return _select_value(_select_value(value, parent), child) if child else _MISSING


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
