"""Unicode and whitespace normalization: one representation for each quote, dash and space."""

import re
import unicodedata

# A table and NFC, not NFKC, which would turn Korean ㅋㅋ into other letters and 1½ into 11/2.
_CONTROL_CODE_POINTS = [*range(0x20), *range(0x7F, 0xA0)]
_FORMAT_CODE_POINTS = [0xAD, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, 0xFEFF]
_TRANSLATION_TABLE: dict[int, str] = {
    **{code: "" for code in _CONTROL_CODE_POINTS + _FORMAT_CODE_POINTS if not chr(code).isspace()},
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in [*range(0xFB00, 0xFB07), *range(0xFF01, 0xFF5F)]},
    **dict.fromkeys(map(ord, "‘’‚‛ʼ′´"), "'"),
    **dict.fromkeys(map(ord, "“”„‟″"), '"'),
    **dict.fromkeys(map(ord, "‐‑‒–−"), "-"),
    **dict.fromkeys(map(ord, "—―"), " - "),
    ord("…"): "...",
}
_COMBINING_MARK_RUN = re.compile(r"[^\x00-\u02ff\w]{200}")  # NFC sorts the marks of one letter in quadratic time
_ASCII_BY_CJK_PUNCTUATION = {"。": ".", "、": ","}
# Full-width punctuation next to English words needs a space after it. Japanese text is unchanged.
_FULL_WIDTH_PUNCTUATION = re.compile(
    r"(?<=[A-Za-z])(?: ?[。、](?= |$)| ?[。、](?=[A-Za-z]))|[。、？！，；：．](?=[A-Za-z])(?<![^ -~].)"
)

APOSTROPHES = "'‘’‚‛ʼ′´＇"
_APOSTROPHE = f"[{APOSTROPHES}]"
_WORD_END = rf"(?![\w{APOSTROPHES}-])"
_SPLIT_WORD = re.compile(
    rf" (?:(?<=[A-Za-z] )(?:{_APOSTROPHE} ?(?i:s|t|m|d|re|ve|ll|clock|(?<=ma . )am)"  # I ' m
    rf"|n{_APOSTROPHE}t){_WORD_END}"  # do n't
    rf"|(?<=[A-Za-z]{_APOSTROPHE} )(?:s|t|m|d|re|ve|ll|clock){_WORD_END}"  # I' m
    r"|(?<=\b[AaPp] )\. [Mm]\b)"  # p . m
)
_EXTRA_SPACE = re.compile(r" (?:(?=[.,!?;:%]+(?:[ \"')]|$))(?![;:]\S)|(?<=[$£€] )(?=\d))")
_PADDED_PARENTHESES = re.compile(r"\( ([^()]+) \)")
_MISSING_SENTENCE_SPACE = re.compile(r"[.?!](?<=[a-z]{2}.)(?=[A-Z][a-z]*(?:[ ,'?!]|\.?$))")
# Every position in ASCII text where one of the patterns above could match; most lines have none.
_NORMALIZATION_CANDIDATE = re.compile(r"[^a-z ](?:(?<= [.,!?;:%'])|(?<=[.?!])[A-Z]|(?<=[$('])[ ]|(?<= n'))")


def normalize_characters(text: str) -> str:
    """The text in NFC, with ASCII quotes and dashes, and without ligatures, full-width forms or control characters."""
    if text.isascii() and text.isprintable():
        return text
    text = text.translate(_TRANSLATION_TABLE)
    return text if _COMBINING_MARK_RUN.search(text) else unicodedata.normalize("NFC", text)


def join_split_words(text: str) -> str:
    """Remove the spaces in `I ’ m`, `do n't` and `p . m`, as some corpora write them."""
    return _SPLIT_WORD.sub(lambda match: match[0].replace(" ", ""), text)


def normalize(text: str) -> str:
    """`text` as one line with ASCII punctuation. Idempotent; words in other scripts are unchanged."""
    text = " ".join(text.split())
    if text.isascii() and text.isprintable() and not _NORMALIZATION_CANDIDATE.search(text):
        return text
    while (normalized := _normalize_once(text)) != text:
        text = normalized
    return text


def _normalize_once(text: str) -> str:
    text = _FULL_WIDTH_PUNCTUATION.sub(_replace_full_width_punctuation, text)
    text = " ".join(normalize_characters(text).split())
    text = join_split_words(text)
    text = _PADDED_PARENTHESES.sub(r"(\1)", text)
    text = _EXTRA_SPACE.sub("", text)
    return _MISSING_SENTENCE_SPACE.sub(r"\g<0> ", text)


def _replace_full_width_punctuation(match: re.Match[str]) -> str:
    character = match[0][-1]
    return _ASCII_BY_CJK_PUNCTUATION.get(character, character) + " "
