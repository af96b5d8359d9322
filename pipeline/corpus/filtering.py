"""The vocabulary filter and its repairs: pure functions of a text, its paid rewrites and the word list."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pipeline.store.rows import FilterResult, OovTurn, Reason
from vocab import WordList

MIN_TRUNCATED_TURNS = 4  # a dialogue is truncated only if this many turns remain
REWRITE_COST_RATIO = 1.7  # the cost of a rewritten token relative to a new one, including input, numbering and failures
UNISEX_NAMES = ("Sam", "Alex", "Chris", "Jamie", "Robin", "Lee", "Pat", "Jordan", "Taylor", "Casey")

# A capitalized word is a person's or pet's name only in these contexts: "I went to Paris" must not change.
_NAME = re.compile(
    r"(?:\b(?i:name is|name's|named|call me|hi,?|hello,?|hey,?|bye,?|thanks,|thank you,|meet you,|mrs?\.?|ms\.?|dr\.?"
    r"|(?:friend|sister|brother|son|daughter|wife|husband|cousin|aunt|uncle|dog|cat),?) "
    r"|\b(?:I'm|I am) (?![A-Z][a-z]+(?:an|ish|ese|ist|ic|i|im|u)\b))"  # but not "I'm Texan"
    r"([A-Z][a-z]+)\b(?! [A-Z][a-z])"
)
_PARAGRAPH_END = re.compile(r"(?<=\n)(?=[ \t]*\n)")
_SENTENCE_PUNCTUATION = re.compile(r"[.?!。？！]")
_ABBREVIATION = r"\b(?:Mrs?|Ms|Dr|Prof|St|No|vs|etc|[A-HJ-Z]|(?<=\.)[a-z])\.|^[ \t]*\d+\."
# The first alternative skips a period that ends no sentence.
_SENTENCE_BOUNDARY = re.compile(
    rf"{_ABBREVIATION}|(?P<end>[.?!][\"'”’)*_]{{0,3}}(?: *\n| ++(?![a-z]))|[。？！]\n?"
    r"|^#.*\n|\n(?=[ \t]*(?:#|[-*•] |\d+[.)] )))",
    re.MULTILINE,
)
_PRETOKEN = re.compile(r"'(?:s|t|re|ve|m|ll|d)\b|[^\W\d]+|\d|[^\w\s]+")


def count_tokens(turns: Sequence[str]) -> int:
    """Words, digits, punctuation and role tokens. BPE cannot merge across these, so it gives a few percent more."""
    role_token_count = len(turns) * 3 // 2
    return len(_PRETOKEN.findall(" ".join(turns))) + role_token_count


def filter_dialogue(
    turns: Sequence[str],
    wordlist: WordList,
    rewrites: Mapping[int, str],
    allow_truncation: bool,
    *,
    swap_names: bool = True,
) -> FilterResult:
    """Apply the cheapest repair that works: swap names, use `rewrites`, or truncate before the first invalid turn."""
    oov_words = tuple(wordlist.rejected("\n".join(turns)))
    if not oov_words:
        return FilterResult(Reason.CLEAN, tuple(turns))

    name_swaps = _choose_name_swaps([*turns, *rewrites.values()], wordlist) if swap_names else {}
    lines: list[str] = []
    invalid_turns: dict[int, tuple[tuple[str, ...], ...]] = {}  # the OOV words of each version, by turn index
    reason = Reason.NAME_SWAPPED
    for index, turn in enumerate(turns):
        versions = [_swap_names(text, name_swaps) for text in (turn, rewrites.get(index)) if text]
        words_by_version = tuple(tuple(dict.fromkeys(wordlist.rejected(text))) for text in versions)
        line = versions[0]
        if all(words_by_version):
            invalid_turns[index] = words_by_version
        elif words_by_version[0]:
            reason = Reason.REWRITTEN
            line = versions[-1]
        lines.append(line)
    if not invalid_turns:
        return FilterResult(reason, tuple(lines), oov_words)

    min_turn_count = min(MIN_TRUNCATED_TURNS, len(turns)) if allow_truncation else len(turns)
    first_invalid_index = min(invalid_turns)
    accepted_count = first_invalid_index // 2 * 2 if first_invalid_index >= min_turn_count else 0
    oov_turns = tuple(OovTurn(index, lines[index], words[0]) for index, words in invalid_turns.items())
    rewrite_cost = REWRITE_COST_RATIO * count_tokens([turn.text for turn in oov_turns])
    repairable_turns = oov_turns if count_tokens(lines[accepted_count:]) >= rewrite_cost else ()
    if accepted_count:
        return FilterResult(Reason.TRUNCATED, tuple(lines[:accepted_count]), oov_words, repairable_turns)
    return FilterResult(
        Reason.OUT_OF_VOCABULARY,
        oov_words=oov_words,
        repairable_turns=repairable_turns,
        blocking_words=tuple(words for index, words in invalid_turns.items() if index < min_turn_count),
    )


def filter_passage(lines: Sequence[str], wordlist: WordList) -> FilterResult:
    """Keep the sentences that have no out-of-vocabulary word. A sentence may span several lines."""
    text = "\n".join(lines)
    oov_words = tuple(wordlist.rejected(text))
    if not oov_words:
        return FilterResult(Reason.CLEAN, tuple(lines))
    accepted_text = "".join(_filter_paragraph(paragraph, wordlist) for paragraph in _PARAGRAPH_END.split(text))
    if any(map(str.isalpha, accepted_text)):
        return FilterResult(Reason.TRUNCATED, tuple(accepted_text.strip("\n").rstrip().split("\n")), oov_words)
    return FilterResult(Reason.OUT_OF_VOCABULARY, oov_words=oov_words)


def _filter_paragraph(paragraph: str, wordlist: WordList) -> str:
    content = paragraph.lstrip("\n")
    accepted_text = ""
    for sentence in _split_sentences(content):
        if not wordlist.rejected(sentence):
            accepted_text += sentence
        elif sentence.endswith("\n") and accepted_text.endswith(" "):
            accepted_text = accepted_text.rstrip(" ") + "\n"
    return paragraph.removesuffix(content) + accepted_text if accepted_text else ""


def _split_sentences(paragraph: str) -> Iterator[str]:
    """The sentences with their trailing whitespace. Without any sentence punctuation, each line is one."""
    if not _SENTENCE_PUNCTUATION.search(paragraph):
        yield from paragraph.splitlines(keepends=True)
        return
    start = 0
    for boundary in _SENTENCE_BOUNDARY.finditer(paragraph):
        if boundary["end"]:
            yield paragraph[start : boundary.end()]
            start = boundary.end()
    yield paragraph[start:]


def _choose_name_swaps(texts: Sequence[str], wordlist: WordList) -> dict[str, str]:
    text = "\n".join(texts)
    oov_names = [name for name in dict.fromkeys(_NAME.findall(text)) if wordlist.rejected(name)]
    if not oov_names:
        return {}
    unused_names = [name for name in UNISEX_NAMES if name in wordlist.names and name not in text]
    if len(oov_names) > len(unused_names):
        return {}
    return {name: unused_names[index % len(unused_names)] for index, name in enumerate(oov_names, len(text))}


def _swap_names(text: str, name_swaps: Mapping[str, str]) -> str:
    if not name_swaps:
        return text
    return re.sub(rf"\b(?:{'|'.join(name_swaps)})\b", lambda match: name_swaps[match[0]], text)
