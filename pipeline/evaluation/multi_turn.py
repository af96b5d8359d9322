"""Metrics of 12-turn chats: redundant questions, out-of-vocabulary (OOV) words, termination and repetition."""

import re
from collections.abc import Sequence

from pipeline.evaluation.adapters import ModelAdapter, Turns, load_cases, simulate_conversations
from pipeline.evaluation.metrics import Metrics, compute_proportion
from pipeline.evaluation.text import find_questions
from vocab import WordList, words

SAME_QUESTION_JACCARD = 0.75
MIN_QUESTION_WORDS = 3  # a shorter question, such as "Really?", may be repeated
SHORT_CHAT_COUNT = 2


def flag_redundant_questions(replies: Sequence[str], answered_patterns: Sequence[Sequence[str]]) -> list[bool]:
    """For each reply, whether it repeats an earlier question or asks one that the user has answered.

    `answered_patterns` has, for each user turn, the regular expressions of the questions that it answers.
    """
    earlier_questions: list[set[str]] = []
    active_patterns: list[str] = []
    flags = []
    for reply, patterns in zip(replies, answered_patterns, strict=True):
        active_patterns += patterns
        is_redundant = False
        for question in find_questions(reply):
            question_words = set(words(question))
            if len(question_words) >= MIN_QUESTION_WORDS:
                is_redundant |= any(_is_same_question(question_words, earlier) for earlier in earlier_questions)
            is_redundant |= any(re.search(pattern, question, re.IGNORECASE) for pattern in active_patterns)
            earlier_questions.append(question_words)
        flags.append(is_redundant)
    return flags


def _is_same_question(first_words: set[str], second_words: set[str]) -> bool:
    return len(first_words & second_words) >= SAME_QUESTION_JACCARD * len(first_words | second_words)


def flag_oov_words(chats: Sequence[Turns], wordlist: WordList) -> list[bool]:
    """For each word of the bot's turns, whether it is OOV and the user has not typed it."""
    flags: list[bool] = []
    for turns in chats:
        for index in range(1, len(turns), 2):
            typed_words = set(words(" ".join(turns[:index:2])))
            oov_words = {word.lower() for word in wordlist.rejected(turns[index])} - typed_words
            flags += [word in oov_words for word in words(turns[index])]
    return flags


def score_multi_turn_chats(adapter: ModelAdapter, wordlist: WordList, short: bool) -> Metrics:
    scripts, answered_patterns = _load_scripts(SHORT_CHAT_COUNT if short else None)
    conversations = simulate_conversations(adapter, scripts)
    replies = [reply for _, chat_replies in conversations for reply in chat_replies]
    redundancy_flags = [
        flag
        for (turns, _), patterns in zip(conversations, answered_patterns, strict=True)
        for flag in flag_redundant_questions(turns[1::2], patterns)
    ]
    question_flags = [bool(find_questions(reply.text)) for reply in replies]
    metrics = {
        "needless_questions": compute_proportion("Replies with a redundant question", redundancy_flags),
        "question_rate": compute_proportion("Replies with a question", question_flags),
        "ends_by_itself": compute_proportion("Replies within the length limit", [reply.has_eos for reply in replies]),
    }
    if short:
        return metrics
    if adapter.has_mask:
        conversations = simulate_conversations(adapter, scripts, mask=False)
    oov_flags = flag_oov_words([turns for turns, _ in conversations], wordlist)
    metrics["off_list_mask_off"] = compute_proportion("Out-of-vocabulary words, mask off", oov_flags, is_per_item=False)
    reply_words = [words(reply.text) for reply in replies]
    first_occurrence_flags = [value not in reply_words[:index] for index, value in enumerate(reply_words)]
    metrics["distinct_replies"] = compute_proportion("Distinct replies", first_occurrence_flags, is_per_item=False)
    return metrics


def _load_scripts(chat_count: int | None) -> tuple[list[list[str]], list[list[list[str]]]]:
    """Each chat's user turns, and for each of those the patterns of the questions that it answers."""
    cases = load_cases("chats")
    scripts = []
    answered_patterns = []
    for chat in cases["chats"][:chat_count]:
        lines = [line.partition(" | ") for line in chat.splitlines()]
        scripts.append([text for text, _, _ in lines])
        answered_patterns.append([[cases["subjects"][tag] for tag in tags.split()] for _, _, tags in lines])
    return scripts, answered_patterns
