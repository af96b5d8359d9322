"""Rebuild vocab/data/frequency_order.txt: `python -m scripts.build_frequency_order`, with the `wordlist` extra."""

from collections import Counter
from pathlib import Path

from wordfreq import word_frequency

from vocab.resources import read_data_lines

OUTPUT_PATH = Path(__file__).parents[1] / "vocab" / "data" / "frequency_order.txt"
HEADER = "# The lemmas of lexicon.csv, the most frequent first. CC BY-SA 4.0, see NOTICE.md."


def rank_lemmas() -> list[str]:
    """A lemma's frequency is that of all its forms. A form of several lemmas is divided by their own frequencies."""
    rows = (line.replace(",", " ").split() for line in read_data_lines("lexicon.csv"))
    forms_by_lemma = {row[0]: sorted(set(row)) for row in rows}
    weights = {lemma: word_frequency(lemma, "en", minimum=1e-9) for lemma in forms_by_lemma}
    total_weights: Counter[str] = Counter()
    for lemma, forms in forms_by_lemma.items():
        total_weights.update(dict.fromkeys(forms, weights[lemma]))
    frequencies = {
        lemma: sum(word_frequency(form, "en") * weights[lemma] / total_weights[form] for form in forms)
        for lemma, forms in forms_by_lemma.items()
    }
    return sorted(frequencies, key=lambda lemma: (-frequencies[lemma], lemma))


if __name__ == "__main__":
    OUTPUT_PATH.write_text("\n".join([HEADER, *rank_lemmas()]) + "\n", encoding="utf-8", newline="\n")
