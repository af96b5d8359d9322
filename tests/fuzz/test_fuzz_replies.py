"""Responses and templates."""

import re

from pipeline.corpus.response_parser import parse_repairs, parse_response
from pipeline.corpus.slots import Slots
from pipeline.corpus.templates import MAX_EXPANSIONS, TemplateExpander
from vocab import bundled, normalize


def parse_valid_turns(kind, content, complete):
    return [tuple(text.split("\n")) for text, error in parse_response(kind, content, complete) if not error]


def test_responses(fuzz):
    def check(rng):
        dialogues = rng.generate_dialogues()
        response = rng.format_transcript(dialogues)
        assert parse_valid_turns("dialogues", response, True) == dialogues, response

        truncated = response[: rng.randrange(len(response))]
        for turns, expected_turns in zip(parse_valid_turns("dialogues", truncated, False), dialogues, strict=False):
            assert turns == expected_turns[: len(turns)], truncated

        kind = rng.choice(["dialogues", "exchanges", "sentences"])
        for turns in parse_valid_turns(kind, mangled := rng.mutate_text(response), rng.random() < 0.5):
            assert len(turns) == 1 if kind == "sentences" else len(turns) % 2 == 0, mangled
            assert all(turn and turn == normalize(turn) and not set(turn) & set("[]<>*#`\0") for turn in turns), mangled

        lines = dict(enumerate(dialogues[0], 1))
        form = rng.choice(["{} {}\n", "{}. {} [zorb]\n", "- {}) {} \r\n\r\n", "{}:\t{}\n"])
        repairs = "".join(form.format(*line) for line in lines.items())
        assert parse_repairs(repairs, True) == lines
        assert parse_repairs(repairs[: rng.randrange(len(repairs))], False).items() <= lines.items()
        assert all(text == normalize(text) != "" for text in parse_repairs(rng.mutate_text(repairs), True).values())

    fuzz(check)


def test_templates(fuzz):
    wordlist = bundled()
    expander, slots = TemplateExpander(wordlist), Slots(wordlist)
    plain = ["I see", "and", "the", "A", "a", "an", "is here.", "Mr.", "at 5 p.m.", "Why?", "so,", '"', "\n", "(yes)"]

    def check(rng):
        classes = rng.choose_several(sorted(slots.kinds), 2)
        endings = ["", "", "", "", "1", "2", "_2", ".plural", ".past", "2.ing"]
        pieces = plain + [f"{{{name}{rng.choice(endings)}}}" for name in classes * 4]
        template = " ".join(rng.choose_several(pieces, 8))
        if rng.random() < 0.3:
            template = rng.mutate_text(template)
        template = "\n".join(map(normalize, template.split("\n")))
        kind = rng.choice(list(MAX_EXPANSIONS))
        result, texts = expander.expand(kind, template)
        assert bool(texts) == (result.reason == "clean")
        assert len(set(texts)) == len(texts) <= MAX_EXPANSIONS[kind], template
        assert expander.expand(kind, template) == (result, texts)

        # Around the slots the text stays, and a slot that stands twice gets one word.
        pattern, seen = "", {}
        for index, part in enumerate(re.split(r"((?:\b[Aa]n? )?\{.*?\})", template) if texts else []):
            if index % 2 == 0:
                pattern += re.escape(part)
                continue
            article, _, slot = part.rpartition("{")
            group = f"(?P={seen[slot]})" if slot in seen else f"(?P<{seen.setdefault(slot, f's{index}')}>[^{{}}\n]+)"
            pattern += f"(?i:{'an? ' * bool(article)}{group})"
        for text in texts:
            assert re.fullmatch(pattern, text), (template, text)
            assert wordlist.rejected(text) == [], (template, text)

    fuzz(check)
