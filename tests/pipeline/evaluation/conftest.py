from dataclasses import replace

import pytest
import torch

from model.gpt import GPT
from tests.support.evaluation import write_dialogues


@pytest.fixture
def dialogue_file(tmp_path):
    return write_dialogues(tmp_path / "held_out.txt")


@pytest.fixture(scope="session")
def untrained_checkpoint(checkpoint):
    torch.manual_seed(0)
    return replace(checkpoint, model=GPT(checkpoint.model.config).eval())


@pytest.fixture
def fast_sampling(monkeypatch):
    """Ranking 16 samples changes no result that these tests check."""
    from pipeline.evaluation import adapters

    monkeypatch.setattr(adapters, "REPLY_SAMPLING", adapters.REPLY_SAMPLING.with_overrides(best_of=1))
    monkeypatch.setattr(adapters, "MAX_REPLY_TOKENS", 16)
