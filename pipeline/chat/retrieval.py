"""Retrieves the user's earlier statement that answers a recall question, for the `<memory>` slot."""

import re
from collections.abc import Sequence

from pipeline.chat.features import PATTERNS, Features, contains_pattern, extract_features, split_sentences

MAX_STATEMENT_CHARS = 160
MAX_SEARCHED_STATEMENTS = 2000

# Confidence is the fraction of the question's keywords that a statement has, plus these for each topic asked for.
VALUE_CONFIDENCE = 1.0  # it has a value of the topic: "nurse"
WORDING_CONFIDENCE = 0.5  # it is worded as a statement of the topic: "I work as"
MIN_CONFIDENCE = 0.5
SHARED_SUBJECT_WEIGHT = 0.4  # for a statement about both the user and someone else

_PERSONAL_PRONOUN = re.compile(r"(?:he|she|his|her)\b", re.IGNORECASE)
_ANY_PRONOUN = re.compile(r"(?:he|she|his|her|its?|they|that)\b", re.IGNORECASE)


def retrieve_statements(query: str, history: Sequence[str], notes: Sequence[str] = ()) -> list[str]:
    """The statement that answers `query`, followed by its latest correction. Empty below `MIN_CONFIDENCE`.

    `history` has the user's earlier turns, and `notes` what the user asked to have remembered.
    """
    question = _extract_recall_question(query)
    if question is None:
        return []
    statements = _collect_statements(history, notes)
    confidences = [_compute_confidence(question, extract_features(statement)) for statement in statements]
    if max(confidences, default=0) < MIN_CONFIDENCE:
        return []
    best_index = confidences.index(max(confidences))
    best = statements[best_index]
    corrections = [later for later in statements[:best_index] if _is_correction(later, best, question)]
    return [best, *corrections[:1]]


def _is_question(sentence: str) -> bool:
    return "?" in sentence or "？" in sentence or contains_pattern(PATTERNS["request"], sentence)


def _extract_recall_question(query: str) -> Features | None:
    """None unless `query` asks for something that the user may have said."""
    question = " ".join(filter(_is_question, split_sentences(query)))
    if not question or contains_pattern(PATTERNS["other_question"], question):
        return None
    if contains_pattern(PATTERNS["recall_request"], query):
        return extract_features(query)
    features = extract_features(question)
    is_personal = contains_pattern("i|im|me|my|mine|we|our", question) or "name" in features.question_topics
    is_english = any(character.isascii() and character.isalpha() for character in question)
    return features if is_personal or not is_english else None


def _collect_statements(history: Sequence[str], notes: Sequence[str]) -> list[str]:
    """Newest first, to break ties by recency. A sentence that starts with a pronoun is appended to its predecessor."""
    statements: list[str] = []
    for text_index, text in enumerate((*notes, *history)):
        for sentence_index, sentence in enumerate(split_sentences(text)):
            if text_index >= len(notes) and _is_question(sentence):
                continue
            pronoun = _ANY_PRONOUN if sentence_index else _PERSONAL_PRONOUN
            if statements and pronoun.match(sentence) and len(statements[-1] + sentence) < MAX_STATEMENT_CHARS:
                statements[-1] += f" {sentence}"
            elif len(sentence) <= MAX_STATEMENT_CHARS:
                statements.append(sentence)
    return list(dict.fromkeys(reversed(statements)))[:MAX_SEARCHED_STATEMENTS]


def _compute_confidence(question: Features, statement: Features) -> float:
    confidence = len(question.keywords & statement.keywords) / max(len(question.keywords), 1)
    confidence += VALUE_CONFIDENCE * len(question.question_topics & statement.value_topics)
    confidence += WORDING_CONFIDENCE * len(question.question_topics & statement.statement_topics)
    return confidence * _compute_subject_weight(question, statement)


def _compute_subject_weight(question: Features, statement: Features) -> float:
    """0 if the two are about different people or pets: "My sister is a vet" does not give the user's job."""
    question_subjects, statement_subjects = question.other_people, statement.other_people
    if "name" in question.question_topics:
        question_subjects |= question.pets
        statement_subjects |= statement.pets
    if question_subjects:
        return float(bool(question_subjects & statement_subjects))
    if statement_subjects:
        return SHARED_SUBJECT_WEIGHT * statement.is_about_user
    return 1.0


def _is_correction(candidate: str, statement: str, question: Features) -> bool:
    """A correction seldom repeats its subject: "Actually, make that Monday."."""
    features = extract_features(candidate)
    if not contains_pattern(PATTERNS["correction"], candidate) or features.other_people - question.other_people:
        return False
    has_known_value = extract_features(statement).value_topics & question.question_topics
    return not has_known_value or bool(features.value_topics & question.question_topics)
