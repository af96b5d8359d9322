"""Dialogues and a stub model for the evaluation tests."""

import csv

from pipeline.evaluation.adapters import Reply
from vocab import bundled

NOUNS = sorted(word for word in bundled().headwords if len(word) == 7)[:40]
DIALOGUES = [(f"Tell me about {noun}.", f"I often think of {noun} at night.") for noun in NOUNS]


class StubAdapter:
    """A model whose log-probabilities and replies are given functions, so that its expected scores are known."""

    is_chat_model = has_memory = has_mask = True

    def __init__(self, score=None, respond=None):
        self.score = score
        self.respond = respond

    def score_replies(self, turns, replies):
        return [self.score(turns, reply) for reply in replies]

    def score_texts(self, texts):
        return self.score_replies((), texts)

    def generate_replies(self, chats, memory=True, mask=True):
        return [Reply(self.respond(turns, memory and mask), True) for turns in chats]


def write_dialogues(path, dialogues=DIALOGUES):
    path.write_text("".join(" __eou__ ".join(turns) + " __eou__\n" for turns in dialogues), "utf-8")
    return path


def fill_sheet(path, get_label):
    """Replace the sheet with its ids and `get_label(reply)`. Returns the number of replies."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        _, *rows = [row for row in csv.reader(file) if len(row) == 4]
    lines = [f"{item_id},{get_label(reply.removeprefix('Bot: '))}\n" for item_id, _, reply, _ in rows]
    path.write_text("id,label\n" + "".join(lines), "utf-8")
    return len(rows)
