"""Recall: whether the model's reply states a fact, or the user's name, from earlier in the chat.

A reply that reaches the length limit is wrong: the mask allows the user's words, so long random text contains them.
"""

import re
from dataclasses import dataclass
from itertools import cycle
from random import Random
from statistics import fmean

from pipeline.evaluation.adapters import ModelAdapter, Turns, load_cases, simulate_conversations
from pipeline.evaluation.metrics import Metrics, compute_proportion

DISTANCES = (1, 4, 8)  # user turns between the fact and the question
CASES_PER_KIND = 6
SHORT_CASES_PER_KIND = 1
MAX_NAME_DISTANCE = 4  # exchanges between the name and the question
SHORT_NAME_COUNT = 10


@dataclass(frozen=True, kw_only=True)
class RecallCase:
    turns: Turns  # both sides are scripted, so every model reads the same chat
    fact_exchange_index: int
    question: str
    value: str
    distractor: str
    chance: float

    def build_chat(self, distance: int) -> Turns:
        exchange_count = self.fact_exchange_index + 1 + distance
        return (*self.turns[: 2 * exchange_count], self.question)

    def is_correct(self, reply: str) -> bool:
        return _contains_word(reply, self.value) and not _contains_word(reply, self.distractor)


@dataclass(frozen=True)
class NameCase:
    name: str
    script: tuple[str, ...]  # the user's turns, from the introduction to the question

    def is_correct(self, reply: str) -> bool:
        """The name, but neither as the bot's own ("I'm Rose") nor as an auxiliary verb ("Will you?")."""
        name = re.escape(self.name)
        reply = re.sub(rf"(?i:\b(?:my name is|my name's|I am|I'm|call me)) {name}", "", reply)
        reply = re.sub(r"\b(?:Will|May) (?:I|you|we|he|she|it|they|that|the)\b", "", reply)
        return re.search(rf"\b{name}\b", reply) is not None


def _contains_word(text: str, word: str) -> bool:
    return re.search(rf"\b{word}s?\b", text, re.IGNORECASE) is not None


def build_recall_cases(cases_per_kind: int) -> list[RecallCase]:
    """The distractor precedes the fact in half of the cases, so that position does not reveal the answer."""
    data = load_cases("recall")
    rng = Random(0)
    cases = []
    for kind_index, kind in enumerate(data["kinds"].values()):
        values = rng.sample(kind["values"], len(kind["values"]))
        for index in range(cases_per_kind):
            value = values[index]
            distractor = values[index - 1]
            fact_exchange_index = (kind_index + index) % 2
            user_turns = [rng.choice(kind["distractors"]).format(distractor)]
            user_turns += rng.sample(data["small_talk"], max(DISTANCES))
            user_turns.insert(fact_exchange_index, kind["facts"][index % len(kind["facts"])].format(value))
            exchanges = zip(user_turns, cycle(data["acknowledgements"]))
            case = RecallCase(
                turns=tuple(turn for exchange in exchanges for turn in exchange),
                fact_exchange_index=fact_exchange_index,
                question=kind["questions"][index // 2 % len(kind["questions"])],
                value=value,
                distractor=distractor,
                chance=1 / len(values),
            )
            cases.append(case)
    return cases


def build_name_cases() -> list[NameCase]:
    data = load_cases("recall")
    names = data["name_recall"]
    rng = Random(0)
    wordings = zip(names["values"], cycle(names["introductions"]), cycle(names["questions"]))
    cases = []
    for index, (name, introduction, question) in enumerate(wordings):
        small_talk = rng.sample(data["small_talk"], index % (MAX_NAME_DISTANCE + 1))
        cases.append(NameCase(name, (introduction.format(name), *small_talk, question)))
    return cases


def score_recall(adapter: ModelAdapter, short: bool) -> Metrics:
    cases = build_recall_cases(SHORT_CASES_PER_KIND if short else CASES_PER_KIND)
    chance = fmean(case.chance for case in cases)
    conditions = [("recall", "Fact recall", True)]
    if adapter.has_memory and not short:
        conditions.append(("recall_memory_off", "Fact recall, memory off", False))
    metrics: Metrics = {}
    for key, label, memory in conditions:
        scores_by_distance = {}
        for distance in DISTANCES:
            replies = adapter.generate_replies([case.build_chat(distance) for case in cases], memory=memory)
            scores_by_distance[distance] = [
                reply.has_eos and case.is_correct(reply.text) for case, reply in zip(cases, replies, strict=True)
            ]
        all_scores = [score for scores in scores_by_distance.values() for score in scores]
        metrics[key] = compute_proportion(label, all_scores, chance)
        if not short:
            for distance, scores in scores_by_distance.items():
                metrics[f"{key}_after_{distance}"] = compute_proportion(f"{label}, distance {distance}", scores, chance)
    return metrics


def score_name_recall(adapter: ModelAdapter, short: bool) -> Metrics:
    """The bot's turns before the question are the model's own."""
    all_cases = build_name_cases()
    cases = all_cases[:SHORT_NAME_COUNT] if short else all_cases
    conversations = simulate_conversations(adapter, [case.script for case in cases])
    answers = [replies[-1] for _, replies in conversations]
    scores = [answer.has_eos and case.is_correct(answer.text) for case, answer in zip(cases, answers, strict=True)]
    return {"name_recall": compute_proportion("Name recall", scores, chance=1 / len(all_cases))}
