import json
from dataclasses import replace

import pytest
import torch

from model import checkpoint as checkpoint_module
from model.checkpoint import Checkpoint
from model.config import Config
from model.errors import ModelError
from model.gpt import GPT
from model.tokenizer import Tokenizer


@pytest.fixture
def saved(tmp_path):
    tokenizer = Tokenizer.train(["one two three"] * 2, 264)
    model = GPT(Config.preset("tiny", vocab_size=264))
    checkpoint = Checkpoint(
        model, tokenizer, "sft", 7, 1.5, 0.9, "the list", frozenset({"one", "café"}), roles=("a", "b")
    )
    checkpoint.save(tmp_path)
    return checkpoint


def test_checkpoint_round_trip(saved, tmp_path):
    loaded = Checkpoint.load(tmp_path)
    assert replace(loaded, model=saved.model, tokenizer=saved.tokenizer) == saved
    assert loaded.tokenizer.dumps() == saved.tokenizer.dumps()
    torch.testing.assert_close(loaded.model.state_dict(), saved.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json", "wordlist.json"])
def test_truncated_file_is_rejected_and_repaired_by_next_save(saved, tmp_path, name):
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(ModelError, match=f"{name} is damaged"):
        Checkpoint.load(tmp_path)
    saved.save(tmp_path)
    assert Checkpoint.load(tmp_path).forms == saved.forms


def test_untrained_weights_are_rejected(saved, tmp_path):
    replace(saved, step=0).save(tmp_path)
    with pytest.raises(ModelError, match="untrained"):
        Checkpoint.load(tmp_path)


def test_mismatched_tokenizer_is_rejected(saved, tmp_path):
    other = Tokenizer.train(["four five six"] * 2, 264)
    with pytest.raises(ModelError, match="contains a different model"):
        replace(saved, tokenizer=other).save(tmp_path)
    (tmp_path / "tokenizer.json").write_text(other.dumps(), encoding="utf-8")
    with pytest.raises(ModelError, match=r"tokenizer\.json in .* does not match"):
        Checkpoint.load(tmp_path)


def test_newer_format_is_rejected(saved, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format": 2}), encoding="utf-8")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="newer plainchat"):
        Checkpoint.load(tmp_path)


def test_failed_save_keeps_previous_checkpoint(saved, tmp_path, monkeypatch):
    def raise_disk_full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint_module, "save_file", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        replace(saved, step=8).save(tmp_path)
    assert Checkpoint.load(tmp_path).step == 7
    assert not list(tmp_path.glob(".*"))
