"""Seeded fuzzing. `FUZZ_SECONDS=60 pytest tests/fuzz` gives each test that much CPU time, on new seeds."""

import os
import random
import time

import pytest

NOISE = [
    *" \n\t\r.,:;|'\"()[]{}*_#-/\\!?01<>",
    *["\n\n", "\r\n", "**", "```", "1. ", "A: ", "B:", "é", "e\u0301", "’", "“", "。", "：", "İ", "ß", "²", "٣", "字"],
    *["😀", "\0", "\x1c", "\x85", "\xa0", "\u200b", "\u2028", "\ufeff", " n't", " ' s", "p . m", "x-", "…", "—"],
]
SHORT_TURNS = ["5.", "12", "1.", "Yes.", "No: never.", "Hmm...", "B", "10:30.", "Mom: that is who.", "Part 2."]


class FuzzRandom(random.Random):
    def choose_several(self, values, max_count):
        return self.choices(values, k=self.randint(1, max_count))

    def generate_sentence(self):
        """An utterance with punctuation that a parser could mistake for syntax."""
        start = self.choice(["I see", "We have", "Look: it is", "At 7:30 I get", "2 of us like", "Well, take"])
        middle = self.choice(["", " the", " (maybe)", ' "good"', " Tom's", " a well-known", " 3.5", " café;"])
        return f"{start}{middle} {self.choice(['tea', 'milk', 'bread'])} {self.randrange(10**6)}{self.choice('.?!')}"

    def generate_dialogues(self):
        def generate_turn():
            return self.choice(SHORT_TURNS) if self.random() < 0.2 else self.generate_sentence()

        return [
            (self.generate_sentence(), *(generate_turn() for _ in range(self.choice([1, 3, 5]))))
            for _ in range(self.randint(1, 4))
        ]

    def format_transcript(self, dialogues, labelled=False):
        """The dialogues in one of the ways that people and models lay them out."""
        styles = [("A: ", "B: "), ("**User:** ", "**Bot:** "), ("Tom: ", "Ann: "), ("- Person 1: ", "- Person 2: ")]
        labels = self.choice(styles + ([] if labelled else [("", ""), ("", ""), ("- ", "- ")]))
        heading = self.choice(["", "", "{}.\n", "{}. ", "Dialogue {}:\n", "## {}\n\n", "---\n", "**Scene {}**\n"])
        line = self.choice(["{}\n", "{}\n", "  {} \n"])
        text = self.choice(["\n", "\n\n", " \n"]).join(
            heading.format(number)
            + "".join(line.format(labels[i % 2] + generate_turn) for i, generate_turn in enumerate(turns))
            for number, turns in enumerate(dialogues, 1)
        )
        text = self.choice(["{}", "{}", "Here are the dialogues:\n\n{}", "```text\n{}```"]).format(text)
        return text.replace("\n", self.choice(["\n", "\r\n"]))

    def mutate_text(self, text):
        for _ in range(self.choice([1, 2, 4, 20])):
            offset, source_offset = self.randint(0, len(text)), self.randint(0, len(text))
            replacement = self.choice(["", text[source_offset : source_offset + 12], *self.choices(NOISE, k=3)])
            text = text[:offset] + replacement + text[offset + self.choice([0, 0, 1, 5, 40]) :]
        return text


@pytest.fixture
def fuzz():
    def run_fuzz(check, rounds=100):
        seconds = float(os.environ.get("FUZZ_SECONDS", "0"))
        first_seed = seed = random.randrange(10**9) if seconds else 0
        deadline = time.process_time() + seconds
        while seed < first_seed + rounds or time.process_time() < deadline:
            try:
                check(FuzzRandom(seed))
            except Exception as error:
                error.add_note(f"The seed was {seed}.")
                raise
            seed += 1
        print(f"{check.__qualname__}: {seed - first_seed:,} rounds")

    return run_fuzz
