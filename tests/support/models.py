"""A tiny model that has learnt a few dialogues by heart, so that tests know what it must say."""

import shutil
from dataclasses import replace

import pytest
import torch

from model.chat_format import Dialogue, encode_dialogue
from model.checkpoint import Checkpoint
from model.config import Config
from model.gpt import GPT, IGNORE_INDEX
from model.tokenizer import Tokenizer
from pipeline.chat.bot import Bot
from pipeline.runs import Run
from vocab import bundled

LEARNT = [
    Dialogue(("Hello!", "Good morning.")),
    Dialogue(("Hello!", "Good morning.", "Hello!", "You said that.")),
    Dialogue(("I am tired.", "Go to bed.")),
    Dialogue(("What is that?", "It is a quokka.")),
    Dialogue(("Is that a quokka?", "It is a quokka.")),
    Dialogue(("What is my name?", "I do not know.")),
    Dialogue(("What is my name?", "You are Anna."), "My name is Anna."),
]


@pytest.fixture(scope="session")
def checkpoint():
    torch.manual_seed(0)
    tokenizer = Tokenizer.train([turn for dialogue in LEARNT for turn in dialogue.turns] * 2, 400)
    model = GPT(Config(layers=1, width=32, heads=2, vocab_size=tokenizer.vocab_size, context=96))
    rows = [encode_dialogue(tokenizer, dialogue).ids for dialogue in LEARNT]
    ids = torch.tensor([row + [IGNORE_INDEX] * (max(map(len, rows)) - len(row)) for row in rows])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        model.loss(ids[:, :-1].clamp(min=0), ids[:, 1:]).backward()
        optimizer.step()
    return Checkpoint(model.eval(), tokenizer, "sft", 150, 0.25, None, bundled().dumps(), bundled().forms)


@pytest.fixture(scope="session")
def bot(checkpoint):
    return Bot(checkpoint, "learnt")


@pytest.fixture
def add_run(workspace, checkpoint):
    def add(**changes):
        saved = replace(checkpoint, **changes)
        run = Run(workspace.runs / "learnt", "tiny", 1, stage=saved.stage, step=saved.step, val_loss=saved.val_loss)
        shutil.rmtree(run.checkpoint, ignore_errors=True)
        saved.save(run.checkpoint)
        run.save()
        return run

    return add
