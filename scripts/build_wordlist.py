"""Rebuild vocab/data/headwords.txt and lexicon.csv: `python -m scripts.build_wordlist`, with the `wordlist` extra."""

from collections import Counter
from pathlib import Path

import lemminflect
from breame.data.spelling_constants import BRITISH_ENGLISH_SPELLINGS
from wordfreq import get_frequency_dict

from vocab.inflection import FORMS, inflect_regular
from vocab.resources import DATA_DIRECTORY, load_core_words, read_data_words

HEADWORD_COUNT = 5_000
LEMMA_COUNT = 18_000
INPUT_DIRECTORY = Path(__file__).parent / "wordlist"
FREQUENCY_BY_WORD: dict[str, float] = get_frequency_dict("en")
MIN_FORM_FREQUENCY = 2e-8  # a form rarer than this is a typo or a generation error
MAX_LEMMA_TO_FORM_RATIO = 2_000  # likewise a form that is this much rarer than its lemma
RANKED_WORD_COUNT = 60_000
COMMON_LEMMA_COUNT = 7_000  # the inflected forms of these lemmas cannot be headwords
COLUMNS = (*FORMS, "other")
COLUMN_GROUPS = {"verb": FORMS[1:], "all": COLUMNS}
TAGS = {"plural": ["NNS"], "s": ["VBZ"], "past": ["VBD"], "done": ["VBN"], "ing": ["VBG"]}
PROPER_NAMES = ["names", "countries", "languages", "other_names"]
NOT_BRITISH = ("aesthetic", "cancellation", "dialogue", "gauge", "glamour", "philtre", "gaol", "gramme", "pizzazz")
DEGREES = ["JJR", "JJS", "RBR", "RBS"]

Row = dict[str, list[str]]  # column -> forms, the usual one first


def read_input_lines(name: str) -> list[list[str]]:
    lines = (INPUT_DIRECTORY / name).read_text(encoding="utf-8").splitlines()
    return [line.split() for line in lines if line and not line.startswith("#")]


def read_input_words(name: str) -> list[str]:
    return [word for line in read_input_lines(name) for word in line]


def get_frequency(word: str) -> float:
    return FREQUENCY_BY_WORD.get(word, 0.0)


def rank_lemmas(american_by_british: dict[str, str]) -> list[str]:
    """Lemmas by the frequency of all their forms. A form of several lemmas is shared evenly among them."""
    totals: Counter[str] = Counter()
    for word, frequency in list(FREQUENCY_BY_WORD.items())[:RANKED_WORD_COUNT]:
        if word.isascii() and word.isalpha():
            lemmas = sorted({candidates[0] for candidates in lemminflect.getAllLemmas(word).values()})
            totals.update({american_by_british.get(lemma, lemma): frequency / len(lemmas) for lemma in lemmas})
    return [lemma for lemma, _ in totals.most_common() if lemma.isalpha() and lemma.islower() and len(lemma) > 2]


def find_attested_forms(lemma: str) -> Row:
    """LemmInflect's forms, without those that are too rare in real text."""
    forms_by_tag = lemminflect.getAllInflections(lemma) or {"NNS": [inflect_regular(lemma, "plural")]}
    min_frequency = max(MIN_FORM_FREQUENCY, get_frequency(lemma) / MAX_LEMMA_TO_FORM_RATIO)

    def get_tagged_forms(tags: list[str]) -> list[str]:
        return [form for tag in tags for form in forms_by_tag.get(tag, ()) if form.isalpha()]

    row: Row = {column: [] for column in COLUMNS}
    if any(get_frequency(form) >= min_frequency for form in get_tagged_forms(["VBD", "VBG"])):
        for column in FORMS[1:]:
            forms = get_tagged_forms(TAGS[column]) or get_tagged_forms(["VBD"])
            row[column] = [form for form in forms if get_frequency(form) >= min_frequency] or forms[:1]
    plurals = [form for form in get_tagged_forms(["NNS"]) if form != lemma and get_frequency(form) >= min_frequency]
    row["plural"] = sorted(plurals, key=get_frequency, reverse=True)
    row["other"] = [form for form in get_tagged_forms(DEGREES) if get_frequency(form) >= MIN_FORM_FREQUENCY]
    return row


def build_corrected_rows(lemmas: list[str]) -> dict[str, Row]:
    rows = {lemma: find_attested_forms(lemma) for lemma in lemmas}
    for lemma in read_input_words("no_plural.txt"):
        rows[lemma]["plural"] = []
    for line in read_input_lines("forms.txt"):
        for lemma in [item for item in line if "=" not in item]:
            for column, _, forms in [item.partition("=") for item in line if "=" in item]:
                for name in COLUMN_GROUPS.get(column, (column,)):
                    keyword_forms = {"": [], "same": [lemma], "regular": [inflect_regular(lemma, name)]}
                    rows[lemma][name] = keyword_forms.get(forms, forms.split("/"))
    return rows


def list_forms(lemma: str, row: Row) -> list[str]:
    return list(dict.fromkeys([lemma, *(form for column in COLUMNS for form in row[column])]))


def add_british_spellings(rows: dict[str, Row], american_by_british: dict[str, str]) -> dict[str, Row]:
    """Each row with the British spellings of its forms, followed by a row for the British lemma if there is one."""
    spelling_pairs = sorted(american_by_british.items(), key=lambda pair: get_frequency(pair[0]))
    british = {us: uk for uk, us in spelling_pairs if get_frequency(uk)}
    result = {}
    for lemma, row in rows.items():
        forms = list_forms(lemma, row)
        variants = [british[form] for form in forms if form in british and british[form] not in forms]
        result[lemma] = row | {"other": row["other"] + variants}
        if lemma in british and british[lemma] not in rows:
            british_row = {column: [british.get(form, form) for form in row[column]] for column in FORMS}
            result[british[lemma]] = british_row | {"other": forms + variants}
    return result


def choose_headwords(rows: dict[str, Row], required: list[str], ranked: list[str]) -> list[str]:
    """The `required` words, then the most frequent lemmas that are neither dropped nor a form of another word."""
    common_lemmas = required + ranked[:COMMON_LEMMA_COUNT]
    inflected = {form for lemma in common_lemmas for form in list_forms(lemma, rows[lemma])[1:]}
    proper_names = {name.lower() for kind in PROPER_NAMES for name in read_data_words(f"{kind}.txt")}
    excluded = inflected | proper_names | set(read_input_words("drop.txt"))
    return list(dict.fromkeys(required + [lemma for lemma in ranked if lemma not in excluded]))[:HEADWORD_COUNT]


def build_data_files() -> dict[str, list[str]]:
    """The lines of each file."""
    required = list(dict.fromkeys(load_core_words() + read_input_words("add.txt")))
    american_by_british = {uk: us for uk, us in BRITISH_ENGLISH_SPELLINGS.items() if not uk.startswith(NOT_BRITISH)}
    offensive = set(read_input_words("offensive.txt"))
    ranked = [lemma for lemma in rank_lemmas(american_by_british) if lemma not in offensive][:LEMMA_COUNT]
    lemmas = list(
        dict.fromkeys(ranked + required + [word for word in read_input_words("forms.txt") if "=" not in word])
    )
    rows = add_british_spellings(build_corrected_rows(lemmas), american_by_british)
    headwords = choose_headwords(rows, required, ranked)
    return {
        "headwords.txt": [
            "# A headword, then its other forms. Built by scripts/build_wordlist.py; CC BY-SA 4.0, see NOTICE.md.",
            *(" ".join(list_forms(word, rows[word])) for word in sorted(headwords)),
        ],
        "lexicon.csv": [
            f"# lemma,{','.join(COLUMNS)} (commonest first; CC BY-SA 4.0, see NOTICE.md)",
            *(",".join([lemma, *(" ".join(dict.fromkeys(row[c])) for c in COLUMNS)]) for lemma, row in rows.items()),
        ],
    }


if __name__ == "__main__":
    for file_name, lines in build_data_files().items():
        (DATA_DIRECTORY / file_name).write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
        print(f"{file_name}: {len(lines) - 1:,} entries")
