"""The default run, resuming after a change of the word list, and checksums."""

import logging
import shutil

import pytest
import torch
from safetensors import safe_open

import pipeline
from model.training import trainer
from pipeline import Checkpoint, ModelError, PipelineError

STOPPED_RUN = {"preset": "mini", "steps": 30, "seed": 1, "device": "cpu"}


def train_until_failure(workspace, last_step, **options):
    def fail(step):
        if step.step > last_step:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        pipeline.train(workspace, **options, on_step=fail)


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_finished_run_is_preferred_to_newer_unfinished_run(v1_workspace, tmp_path, caplog):
    caplog.set_level(logging.INFO, "pipeline")
    train_until_failure(v1_workspace, 25, **STOPPED_RUN)
    assert pipeline.list_runs(v1_workspace)[0].name == "stopped"
    assert pipeline.Bot.load(v1_workspace).name == "finished"
    assert pipeline.export_model(v1_workspace, tmp_path, "gguf")[0].name == "finished-f16.gguf"
    assert "--run stopped" in caplog.text
    shutil.rmtree(v1_workspace.runs / "finished")
    assert pipeline.find_run(v1_workspace).name == "stopped"


def test_approving_unused_word_resumes_to_same_weights(v1_workspace, tmp_path):
    unchanged = pipeline.Workspace(shutil.copytree(v1_workspace.root, tmp_path / "unchanged"))
    expected = Checkpoint.load(pipeline.train(unchanged, **STOPPED_RUN).checkpoint)
    pipeline.approve(v1_workspace, ["zorb"])
    steps = []
    run = pipeline.train(v1_workspace, **STOPPED_RUN, on_step=steps.append)
    assert (run.name, steps[0].step) == ("stopped", 14)
    weights = Checkpoint.load(run.checkpoint).model.state_dict()
    torch.testing.assert_close(weights, expected.model.state_dict(), atol=0, rtol=0)
    assert pipeline.train(v1_workspace, **STOPPED_RUN, on_step=pytest.fail).name == "stopped"


def test_run_killed_before_first_validation_resumes_after_approval(v1_workspace, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    train_until_failure(v1_workspace, 1, preset="mini", steps=1000)
    assert pipeline.list_runs(v1_workspace)[0].history == ()
    pipeline.approve(v1_workspace, ["zorb"])
    train_until_failure(v1_workspace, 2, preset="mini", steps=1000)
    assert [run.name for run in pipeline.list_runs(v1_workspace)] == ["mini", "finished", "stopped"]


def test_restart_after_corpus_change_is_logged(v1_workspace, caplog):
    pipeline.approve(v1_workspace, ["gazebo"])
    with pytest.raises(PipelineError, match="other text"):
        pipeline.train(v1_workspace, **STOPPED_RUN, name="stopped")
    train_until_failure(v1_workspace, 0, **STOPPED_RUN)
    assert "stopped is not resumed, because of a change in: text or word list" in caplog.text


def test_weights_checksum_is_written_and_optional(v1_workspace, tmp_path):
    old_directory, new_directory = pipeline.find_run(v1_workspace).checkpoint, tmp_path / "new"
    with safe_open(old_directory / "model.safetensors", "pt") as file:
        assert list(file.metadata()) == ["facts"]
    Checkpoint.load(old_directory).save(new_directory)
    path = new_directory / "model.safetensors"
    for offset in (-1000, path.read_bytes().index(b"150,")):  # a weight, and the step in the metadata
        assert Checkpoint.load(new_directory).step == 150
        flip_bit(path, offset)
        with pytest.raises(ModelError, match="checksum does not match"):
            Checkpoint.load(new_directory)
        flip_bit(path, offset)


def test_corrupt_resume_file_is_rejected(v1_workspace, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    train_until_failure(v1_workspace, 14, **STOPPED_RUN)
    flip_bit(pipeline.find_run(v1_workspace, "stopped").state_file, -1000)
    with pytest.raises(ModelError, match=r"resume\.safetensors is damaged"):
        pipeline.train(v1_workspace, **STOPPED_RUN)
