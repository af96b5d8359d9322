"""What version 0.1.0 stored must open whole in every later version. Never make `format-1.tar.xz` again.

It holds model-written text: replies of the loopback server with repairs and templates, two imports, an approval, a
note, a backup, the token cache, and two runs of a 7,424-parameter network, one finished and one stopped after step 13.
The store is as a killed `generate` leaves it: its write-ahead log has one reply that is not parsed yet, and one request
that never got its reply. `expected.json` is what that version read from it all.
"""

import json
from dataclasses import asdict

import gguf
import pytest
import torch
from safetensors.torch import load_file

import pipeline
from tests.support.mock_api import PRICE, MockApi


@pytest.fixture
def expected(v1_workspace, tmp_path):
    return json.loads((tmp_path / "expected.json").read_bytes())


def test_status_audit_and_rows_match(v1_workspace, expected, tmp_path):
    status = json.loads(json.dumps(asdict(pipeline.status(v1_workspace))))
    assert {key: status[key] for key in expected["status"]} == expected["status"]
    assert (status["spent_usd"], status["unconfirmed_usd"], status["dialogues_kept"]) == (0.013828998, 0.0007, 64)
    runs = [(run["name"], run["step"], run["finished"]) for run in status["runs"]]
    assert runs == [("finished", 150, True), ("stopped", 13, False)]
    assert [asdict(word) for word in pipeline.audit_vocab(v1_workspace)] == expected["audit"]
    for kind, rows in expected["rows"].items():
        pipeline.export_data(v1_workspace, tmp_path / "rows.jsonl", kind=kind)
        actual_rows = map(json.loads, (tmp_path / "rows.jsonl").read_bytes().splitlines())
        assert [{key: row[key] for key in rows[0]} for row in actual_rows] == rows


def test_model_chats_and_exports(v1_workspace, expected, tmp_path):
    bot = pipeline.Bot.load(v1_workspace)
    assert bot.tokenizer.encode("Shall we go to the park?") == expected["ids"]
    logits = bot.checkpoint.model(torch.tensor([expected["ids"]]))[0, -1]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    chat = pipeline.Chat(bot, pipeline.Sampling(seed=1), notes_file=v1_workspace.root / "memory.txt")
    assert chat.notes == ["My name is Anna."]
    reply = chat.say("Shall we go to the park on Monday?")
    assert reply and pipeline.wordlist(v1_workspace).rejected(reply) == []

    pipeline.export_model(v1_workspace, tmp_path / "hf")
    assert sum(weight.numel() for weight in load_file(tmp_path / "hf" / "model.safetensors").values()) == 7424
    model_card = (tmp_path / "hf" / "README.md").read_text("utf-8")
    assert "## Scorecard" in model_card
    assert "recall" in json.loads((v1_workspace.runs / "finished" / "scorecard.json").read_bytes())
    assert "| Recall |" not in model_card
    [path, _] = pipeline.export_model(v1_workspace, tmp_path / "mini.gguf", "gguf")
    assert sum(tensor.n_elements for tensor in gguf.GGUFReader(path).tensors) == 7424


def test_training_resumes(v1_workspace):
    steps = []
    assert pipeline.train(v1_workspace, "mini", steps=150, on_step=steps.append).name == "finished"
    assert steps == []
    before = pipeline.find_run(v1_workspace, "stopped")
    run = pipeline.train(v1_workspace, "mini", steps=30, seed=1, device="cpu", on_step=steps.append)
    assert [step.step for step in steps] == list(range(14, 31))
    assert (run.name, run.finished, run.stage) == ("stopped", True, "sft")
    assert run.history[: len(before.history)] == before.history
    assert run.val_loss < before.val_loss


def test_generation_resumes(v1_workspace):
    new = "Where is my blue hat?\nIt is under the chair.\nThank you so much.\nYou are welcome."
    with MockApi(lambda call: new) as api:
        endpoint = pipeline.Endpoint(api.url, "deepseek-flash", PRICE)
        status = pipeline.generate(v1_workspace, pipeline.Order(1, 12, endpoint, only="dialogues", keep_going=True))
    assert len(api.requests) == 1
    assert status.spent_usd == pytest.approx(0.013828998 + api.bill, abs=1e-8)
    assert status.dialogues_kept == 64 + 2  # the reply in the log, and the new one


def test_wordlist_can_be_changed(v1_workspace):
    assert pipeline.approve(v1_workspace, ["gazebo"]).after["dialogues"] == 74
    assert pipeline.use_wordlist(v1_workspace, []).after["dialogues"] == 74
    assert "tubas" in pipeline.wordlist(v1_workspace).forms


def test_backup_restores(v1_workspace, tmp_path):
    fresh = pipeline.Workspace(tmp_path / "fresh")
    pipeline.Backup(fresh, tmp_path / "backup")
    status = pipeline.status(fresh)
    assert (status.spent_usd, status.replies, status.headwords) == (0.013828998, 11, 5001)
    assert status.kept["dialogues"] == {"clean": 54, "rewritten": 5}
