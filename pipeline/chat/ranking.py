"""Which samples rank last among the candidates for a reply."""

from collections.abc import Iterable, Sequence

from pipeline.chat.features import extract_keywords, find_questions

REPETITION_WINDOW_REPLIES = 20


class ReplyFilter:
    """`statements` were retrieved for the last of `turns`, and `names` are the names that the user gave."""

    def __init__(self, turns: Sequence[str], statements: Sequence[str], names: Iterable[str]) -> None:
        self._previous_turns = turns[-2:]
        recent_replies = turns[1::2][-REPETITION_WINDOW_REPLIES:]
        self._asked_questions = {question for reply in recent_replies for question in find_questions(reply)}
        keywords = extract_keywords(" ".join(statements[-1:])) - extract_keywords(turns[-1])
        self._answer_keywords = (keywords & extract_keywords(" ".join(names))) or keywords

    def rejects(self, reply: str) -> bool:
        """Whether `reply` ignores the retrieved statement or, if there is none, repeats a recent turn or question."""
        if self._answer_keywords:
            return self._answer_keywords.isdisjoint(extract_keywords(reply))
        return reply in self._previous_turns or not self._asked_questions.isdisjoint(find_questions(reply))
