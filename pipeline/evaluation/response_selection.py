"""Response selection: whether the model ranks the true next turn above nine distractors (R@1)."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from random import Random

from pipeline.evaluation.adapters import ModelAdapter, Turns, load_cases
from pipeline.evaluation.metrics import Metrics, compute_bootstrap_ratio, compute_proportion
from pipeline.evaluation.text import extract_keywords
from vocab import words

CANDIDATE_COUNT = 10
CHANCE = 1 / CANDIDATE_COUNT
NEUTRAL_CONTEXT = ("Okay.",)
MAX_CONTEXT_TURNS = 3
MIN_REPLY_WORDS = 5
MAX_REPLY_WORDS = 20
COMMON_WORD_COUNT = 3000
MIN_POOL_SIZE = 30  # if fewer items pass the filters, the filters are not applied
MAX_POOL_SIZE = 3000
ITEM_COUNT = 300
SHORT_ITEM_COUNT = 50
NOISE_ITEM_COUNT = 200
EQUAL_OVERLAP_ITEM_COUNT = 150
SHORT_TOPIC_GROUP_COUNT = 2
SCORING_BATCH_SIZE = 40
TIE_TOLERANCE = 1e-4  # nats
MISSPELLING_PROBABILITY = 0.1

_PROPER_NOUN = re.compile(r"(?<=[a-z,] )(?!I\b)[A-Z]|\b(?:Mr|Mrs|Ms|Dr)\b")
_FULL_WIDTH_PUNCTUATION = str.maketrans({"?": "？", "!": "！", ",": "，", ".": "。"})
_MISSPELLINGS = (("ie", "ei"), ("ea", "ee"), ("ou", "u"), ("ph", "f"), ("ck", "k"), ("wh", "w"), ("ing", "in"))


@dataclass(frozen=True)
class SelectionItem:
    context: Turns
    reply: str
    distractors: tuple[str, ...] = ()
    dialogue_index: int = 0


def list_bot_turns(dialogues: Sequence[Turns]) -> list[SelectionItem]:
    return [
        SelectionItem(turns[max(index - MAX_CONTEXT_TURNS, 0) : index], turns[index], dialogue_index=dialogue_index)
        for dialogue_index, turns in enumerate(dialogues)
        for index in range(1, len(turns), 2)
    ]


def build_item_pool(dialogues: Sequence[Turns]) -> list[SelectionItem]:
    """Bot turns of medium length with no proper nouns or rare words. The result depends on `dialogues` alone.

    The order is random but fixed, with one item of each dialogue before the second of any.
    """
    word_counts = Counter(word for turns in dialogues for turn in turns for word in words(turn))
    common_words = {word for word, _ in word_counts.most_common(COMMON_WORD_COUNT)}

    def is_eligible(item: SelectionItem) -> bool:
        if not MIN_REPLY_WORDS <= len(words(item.reply)) <= MAX_REPLY_WORDS:
            return False
        texts = (*item.context, item.reply)
        return all(not _PROPER_NOUN.search(text) and common_words.issuperset(words(text)) for text in texts)

    items = list_bot_turns(dialogues)
    Random(0).shuffle(items)
    eligible_items = list(filter(is_eligible, items))
    if len(eligible_items) >= MIN_POOL_SIZE:
        items = eligible_items
    counts_by_dialogue: Counter[int] = Counter()
    ranks: dict[SelectionItem, int] = {}
    for item in {item.reply.lower(): item for item in items}.values():
        counts_by_dialogue[item.dialogue_index] += 1
        ranks[item] = counts_by_dialogue[item.dialogue_index]
    return sorted(ranks, key=ranks.__getitem__)[:MAX_POOL_SIZE]


def add_distractors(pool: Sequence[SelectionItem], count: int, equal_overlap: bool = False) -> list[SelectionItem]:
    """Up to `count` items, each with the nine replies from other dialogues that are closest in length to its own.

    With `equal_overlap`, all ten share equally many keywords with the context, so keyword matching scores chance.
    """
    rng = Random(0)
    if not equal_overlap:
        pool = pool[: max(count, MIN_POOL_SIZE)]
    lengths = [len(words(item.reply)) for item in pool]
    keywords = [extract_keywords(item.reply) for item in pool]
    items = []
    for index, item in enumerate(pool):
        context_keywords = extract_keywords(" ".join(item.context))
        overlap = len(keywords[index] & context_keywords)
        # Among equal lengths, the first `count` replies are preferred: their neutral scores are needed anyway.
        candidates = sorted(
            (abs(lengths[other_index] - lengths[index]), other_index >= count, rng.random(), other.reply)
            for other_index, other in enumerate(pool)
            if other.dialogue_index != item.dialogue_index
            and (not equal_overlap or len(keywords[other_index] & context_keywords) == overlap)
        )
        distractors = tuple(reply for *_, reply in candidates[: CANDIDATE_COUNT - 1])
        if len(distractors) == CANDIDATE_COUNT - 1:
            items.append(replace(item, distractors=distractors))
        if len(items) == count:
            break
    return items


def load_topic_items(group_count: int | None = None) -> list[SelectionItem]:
    items = []
    for group in load_cases("topic")["groups"][:group_count]:
        for first_turn, reply in group["cases"]:
            distractors = tuple(other for _, other in group["cases"] if other != reply)
            items.append(SelectionItem((first_turn, group["bridge"], group["vague"]), reply, distractors))
    return items


def perturb_text(text: str, rng: Random) -> str:
    """Lower case, full-width punctuation and misspellings, by other rules than the typos of the training data."""

    def misspell(match: re.Match[str]) -> str:
        word = match[0]
        if rng.random() >= MISSPELLING_PROBABILITY:
            return word
        index = rng.randrange(len(word))
        phonetic_variants = [word.replace(old, new) for old, new in _MISSPELLINGS if old in word]
        neighbors = word[max(index - 1, 0) : index + 1]
        prefix = word[:index] + rng.choice([vowel for vowel in "aeiou" if vowel not in neighbors])
        return rng.choice([*phonetic_variants, prefix + word[index:], prefix + word[index + 1 :]])

    text = re.sub(r"[a-z]{3,}", misspell, text.lower())
    return re.sub(r"([？！，。]) ", r"\1", text.translate(_FULL_WIDTH_PUNCTUATION))


def perturb_user_turns(items: Sequence[SelectionItem]) -> list[SelectionItem]:
    rng = Random(0)
    perturbed_items = []
    for item in items:
        context = tuple(turn if index % 2 else perturb_text(turn, rng) for index, turn in enumerate(item.context))
        perturbed_items.append(replace(item, context=context))
    return perturbed_items


class ResponseRanker:
    """Ranks by log p(reply | context) - log p(reply | "Okay."), so that a frequent reply has no advantage."""

    def __init__(self, adapter: ModelAdapter) -> None:
        self._adapter = adapter
        self._neutral_log_probs: dict[str, float] = {}

    def score_items(self, items: Sequence[SelectionItem]) -> list[float]:
        """1 for each item whose true reply ranks first, else 0. In a tie of k replies, it scores 1/k."""
        all_replies = {reply for item in items for reply in (item.reply, *item.distractors)}
        for batch in batched(sorted(all_replies - self._neutral_log_probs.keys()), SCORING_BATCH_SIZE, strict=False):
            self._neutral_log_probs.update(zip(batch, self._adapter.score_replies(NEUTRAL_CONTEXT, batch), strict=True))
        return [self._score_item(item) for item in items]

    def _score_item(self, item: SelectionItem) -> float:
        replies = (item.reply, *item.distractors)
        log_probs = self._adapter.score_replies(item.context, replies)
        gains = [log_prob - self._neutral_log_probs[reply] for reply, log_prob in zip(replies, log_probs, strict=True)]
        is_best = [gain > max(gains) - TIE_TOLERANCE for gain in gains]
        return is_best[0] / sum(is_best)


def score_response_selection(adapter: ModelAdapter, dialogues: Sequence[Turns], short: bool) -> Metrics:
    ranker = ResponseRanker(adapter)
    pool = build_item_pool(dialogues)
    items = add_distractors(pool, SHORT_ITEM_COUNT if short else ITEM_COUNT)
    scores = ranker.score_items(items)
    topic_scores = ranker.score_items(load_topic_items(SHORT_TOPIC_GROUP_COUNT if short else None))
    metrics = {
        "reply_choice": compute_proportion("Response selection, 1 of 10", scores, CHANCE),
        "staying_on_topic": compute_proportion("Response selection, vague last turn", topic_scores, CHANCE),
    }
    if short:
        return metrics
    equal_overlap_scores = ranker.score_items(add_distractors(pool, EQUAL_OVERLAP_ITEM_COUNT, equal_overlap=True))
    metrics["reply_choice_equal_overlap"] = compute_proportion(
        "Response selection, equal keyword overlap", equal_overlap_scores, CHANCE
    )
    noisy_scores = ranker.score_items(perturb_user_turns(items[:NOISE_ITEM_COUNT]))
    metrics["margin_kept_under_noise"] = compute_bootstrap_ratio(
        "Robustness to typos",
        numerators=[score - CHANCE for score in noisy_scores],
        denominators=[score - CHANCE for score in scores[:NOISE_ITEM_COUNT]],
        chance=0,
        unit="share",
    )
    return metrics
