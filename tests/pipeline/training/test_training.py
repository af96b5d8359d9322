import json
import os
import shutil
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from random import Random

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from model.checkpoint import Checkpoint
from model.errors import ModelError
from model.tokenizer import Tokenizer
from model.training.recipe import MAX_DEFAULT_EPOCHS
from pipeline.chat.bot import Bot
from pipeline.corpus.importer import import_files, remove_import
from pipeline.errors import PipelineError
from pipeline.runs import find_run, list_runs
from pipeline.store import splits
from pipeline.training.augmentation import DialogueAugmenter
from pipeline.training.mixture import Mixture, allocate_token_budget
from pipeline.training.runner import train
from pipeline.training.token_cache import TokenCache
from pipeline.workspace import Workspace
from vocab import bundled

NOUNS = ["book", "bag", "coat", "hat", "key", "phone", "pen", "cup", "ball", "watch", "box", "map", "shoe", "ring"]
PATTERNS = ("I lost my {} {}, {} {} and {}.", "Was the {} {} near the {} {} or {}?") * 2
DIALOGUES = [tuple(pattern.format(*rng.sample(NOUNS, 5)) for pattern in PATTERNS) for rng in map(Random, range(60))]


def add_dialogues(workspace, directory, dialogues, filtered=True):
    roles = ("user", "assistant")
    rows = ({"messages": [{"role": roles[i % 2], "content": t} for i, t in enumerate(turns)]} for turns in dialogues)
    path = directory / f"{len(dialogues)}.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    import_files(workspace, [path], filtered=filtered)


@pytest.fixture(scope="module")
def template_workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dialogues")
    workspace = Workspace(directory / "workspace")
    add_dialogues(workspace, directory, DIALOGUES)
    return workspace


@pytest.fixture
def dialogue_workspace(template_workspace, workspace):
    shutil.copytree(template_workspace.root, workspace.root)
    return workspace


def read_scalars(run, tag):
    """Return (step, value) pairs as TensorBoard reads them."""
    accumulator = EventAccumulator(str(run.metrics_directory)).Reload()
    return [(event.step, event.value) for event in accumulator.Scalars(tag)]


def load_weights(run):
    return Checkpoint.load(run.checkpoint).model.state_dict()


def test_train_cli_runs_both_stages_and_logs_its_recipe(dialogue_workspace, cli):
    process = cli("train", "--preset", "tiny", "--steps", 20, "--json")
    output = json.loads(process.stdout)
    run = find_run(dialogue_workspace)
    checkpoint = Checkpoint.load(run.checkpoint)
    assert output["params"] == sum(weight.numel() for weight in checkpoint.model.parameters())
    assert [output[key] for key in ("step", "val_loss", "val_bpb")] == [20, checkpoint.val_loss, checkpoint.val_bpb]
    assert [run.history[0].stage, run.history[-1].stage, checkpoint.stage] == ["pretrain", "sft", "sft"]
    assert run.history[-1].val_loss < run.history[0].val_loss - 1
    assert checkpoint.forms == bundled().forms
    assert all(words in process.stderr for words in ("will take about", "for each parameter", "weight decay", "passes"))
    assert sorted(path.name for path in run.directory.iterdir()) == ["checkpoint", "run.json", "tensorboard"]


def test_same_settings_reuse_the_run_and_others_never_overwrite_it(dialogue_workspace, tmp_path):
    first = train(dialogue_workspace, "tiny", steps=3)
    original_weights = load_weights(first)
    assert train(dialogue_workspace, "tiny", steps=3, seed=1).name == find_run(dialogue_workspace).name == "tiny-2"
    assert (
        train(dialogue_workspace, "tiny", steps=3, on_step=pytest.fail).name
        == find_run(dialogue_workspace).name
        == "tiny"
    )
    add_dialogues(dialogue_workspace, tmp_path, [("Good morning to you.", "Good morning, my friend.")])
    with pytest.raises(PipelineError, match="Give another --run name"):
        train(dialogue_workspace, "tiny", steps=3, name="tiny")
    assert train(dialogue_workspace, "tiny", steps=3).name == "tiny-3"
    assert [run.name for run in list_runs(dialogue_workspace)] == ["tiny-3", "tiny", "tiny-2"]
    torch.testing.assert_close(load_weights(find_run(dialogue_workspace, "tiny")), original_weights, atol=0, rtol=0)
    with pytest.raises(PipelineError, match="cannot name a run"):
        train(dialogue_workspace, "tiny", name="../elsewhere")
    with pytest.raises(PipelineError, match="Choose one of: tiny-3, tiny, tiny-2"):
        find_run(dialogue_workspace, "other")


def start_python(arguments, workspace, **env):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "PIPELINE_DIR": str(workspace.root)} | env
    return subprocess.Popen([sys.executable, *arguments], env=env, stdout=subprocess.PIPE, encoding="utf-8")


def test_killed_run_is_usable_and_resumes_to_same_weights(dialogue_workspace):
    script = f"""
import os, torch, model.training.trainer, pipeline.workspace
torch.set_num_threads({torch.get_num_threads()})
model.training.trainer.SAVE_INTERVAL_SECONDS = 0
def kill_process(step):
    if step.step == 8:
        os._exit(9)  # no clean-up runs, as after kill -9
pipeline.train(pipeline.workspace.Workspace(), "tiny", steps=16, on_step=kill_process)
"""
    with start_python(["-c", script], dialogue_workspace) as process:
        assert process.wait() == 9
    assert not find_run(dialogue_workspace).finished
    assert Checkpoint.load(find_run(dialogue_workspace).checkpoint).stage == "pretrain"
    steps = []
    resumed = train(dialogue_workspace, "tiny", steps=16, on_step=steps.append)
    uninterrupted = train(dialogue_workspace, "tiny", steps=16, name="uninterrupted")
    assert steps[0].step == 8
    assert [point.val_loss for point in resumed.history] == [point.val_loss for point in uninterrupted.history]
    torch.testing.assert_close(load_weights(resumed), load_weights(uninterrupted), atol=0, rtol=0)
    assert read_scalars(resumed, "train/loss") == read_scalars(uninterrupted, "train/loss")


def test_two_processes_match_one(dialogue_workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port", port]
    command = ["-m", "pipeline", "train", "--preset", "tiny", "--passes", "2", "--device", "cpu", "--json"]
    with start_python(torchrun + command, dialogue_workspace, OMP_NUM_THREADS="1") as process:
        output = json.loads(process.communicate(timeout=200)[0])
    distributed_run = find_run(dialogue_workspace)
    single_run = train(dialogue_workspace, "tiny", passes=2, device="cpu", name="single")
    assert (process.returncode, output["tokens"], output["step"]) == (0, single_run.tokens, single_run.step)
    for key in ("train_loss", "val_loss"):
        expected = [getattr(point, key) for point in single_run.history]
        assert [getattr(point, key) for point in distributed_run.history] == pytest.approx(expected, rel=0.002)


def test_small_text_is_pretrained_with_external_tokenizer(workspace, tmp_path):
    text = "\n".join(f"Dòng số {number} của bài này." for number in range(120))
    (tmp_path / "notes.txt").write_text(text, encoding="utf-8")
    import_files(workspace, [tmp_path / "notes.txt"], filtered=False)
    external_tokenizer = Tokenizer.train([text], 270)
    (tmp_path / "tokenizer.json").write_text(external_tokenizer.dumps(), encoding="utf-8")
    checkpoint = Checkpoint.load(train(workspace, "tiny", steps=4, tokenizer=tmp_path / "tokenizer.json").checkpoint)
    assert (checkpoint.stage, checkpoint.forms, checkpoint.tokenizer.dumps()) == (
        "pretrain",
        None,
        external_tokenizer.dumps(),
    )
    assert Checkpoint.load(train(workspace, "tiny", steps=1, vocab_size=265).checkpoint).tokenizer.vocab_size == 265


def test_too_little_text_reports_the_minimum(workspace, tmp_path):
    add_dialogues(workspace, tmp_path, DIALOGUES[:3])
    with pytest.raises(PipelineError, match="at least 2,000"):
        train(workspace, "tiny")
    with pytest.raises(PipelineError, match="no trained model"):
        find_run(workspace)


def test_empty_validation_split_is_taken_from_training_split(dialogue_workspace, monkeypatch):
    rows = {"train": [(turns, None) for turns in DIALOGUES], "val": []}
    monkeypatch.setattr(splits, "iter_dialogues_with_roles", lambda workspace, split: iter(rows[split]))
    cache = TokenCache(dialogue_workspace, splits.summarize_corpus(dialogue_workspace))
    mixture = Mixture(cache, cache.get_tokenizer(300), 128, wordlist=None)
    assert len(mixture.val[0]) == 3
    assert sorted([*mixture.train["dialogues"].dialogues, *mixture.val[0].dialogues]) == sorted(DIALOGUES)


def test_token_budget_prefers_original_text_up_to_the_epoch_limit():
    sizes = {"dialogues": 1000, "template_dialogues": 2000, "sentences": 50_000}
    assert allocate_token_budget(sizes, 1000) == pytest.approx(
        {"dialogues": 900, "template_dialogues": 90, "sentences": 10}
    )
    assert allocate_token_budget(sizes, 100_000) == pytest.approx(
        {"dialogues": 5000, "template_dialogues": 10_000, "sentences": 85_000}
    )


def test_augmentation_needs_a_wordlist_and_never_adds_noise_to_replies():
    turns, rng = ("Can we meet on Monday?", "Yes, Monday is fine."), Random(0)
    assert {
        view.turns for _ in range(50) for view in DialogueAugmenter(wordlist=None, is_template=False)(turns, rng)
    } == {turns}
    views = [
        view.turns for _ in range(200) for view in DialogueAugmenter(wordlist=bundled(), is_template=False)(turns, rng)
    ]
    assert len({reply for _, reply in views}) == 7
    assert all(reply.startswith("Yes, ") and reply.endswith("day is fine.") for _, reply in views)
    assert 0.1 < sum(asked.islower() for asked, _ in views) / len(views) < 0.5


def test_presets_cli_prints_table_and_json(cli):
    assert "16.08M" in cli("presets").stdout
    assert cli.json("presets")["16m"]["params"] == 16_083_328


def test_single_exchange_corpus_gets_short_windows_more_sft_and_no_history(workspace, tmp_path, dialogue_workspace):
    pairs = Workspace(tmp_path / "pairs")
    add_dialogues(pairs, tmp_path, [turns[start : start + 2] for turns in DIALOGUES for start in (0, 2)])
    for corpus, window, pretraining in ((pairs, 32, 0.4), (dialogue_workspace, 64, 0.88)):
        cache = TokenCache(corpus, splits.summarize_corpus(corpus))
        mixture = Mixture(cache, cache.get_tokenizer(400), 128, wordlist=None)
        assert (mixture.val[0].window, mixture.build_stages(5000)[0].end_fraction) == pytest.approx(
            (window, pretraining)
        )
    bot = Bot.load(train(pairs, "tiny", steps=4).directory)
    reply = bot.reply(["I lost my book.", "Oh.", "Where is my book?"], notes=["My book is red."])
    assert bot.tokenizer.decode(reply.prompt) == "<user>Where is my book?<bot>"


@pytest.mark.parametrize("step_count", [1, 2, 3, 11])
def test_steps_option_runs_exactly_that_many_steps(dialogue_workspace, step_count):
    steps = []
    run = train(dialogue_workspace, "tiny", steps=step_count, on_step=steps.append)
    assert [step.step for step in steps] == list(range(1, step_count + 1))
    assert run.stage == "sft"
    assert read_scalars(run, "train/loss") == [(step.step, pytest.approx(step.loss)) for step in steps]
    assert read_scalars(run, "val/loss") == [(point.step, pytest.approx(point.val_loss)) for point in run.history]


def test_experiment_options_apply_and_are_recorded(dialogue_workspace, cli):
    options = "--learning-rate 0.004 --batch-tokens 192 --layers 1 --width 96 --context 48 --data-fraction 0.5"
    cli.json("train", "--preset", "tiny", "--steps", 2, *options.split())
    run = find_run(dialogue_workspace)
    config = Checkpoint.load(run.checkpoint).model.config
    assert (config.layers, config.width, config.heads, config.context) == (1, 96, 3, 48)
    assert (run.recipe["rate"], run.recipe["batch"], run.settings["data_fraction"]) == (0.004, 192, 0.5)
    assert (run.version, run.config["width"]) == (version("plainchat"), 96)
    assert run.wordlist["headwords"] == len(bundled().headwords)
    counts = run.data["dialogues"]
    assert counts["train"] + counts["val"] == len(DIALOGUES)
    full_run = train(dialogue_workspace, "tiny", steps=2, context=48)
    assert counts["train_tokens"] == pytest.approx(full_run.data["dialogues"]["train_tokens"] / 2, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data_fraction": 0}, "data_fraction"),
        ({"data_fraction": 1.5}, "at most 1"),
        ({"layers": 0}, "layers"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"width": 100}, "multiple of the head size"),
        ({"batch_tokens": 8}, "at least the context"),
        ({"from_run": "tiny"}, "Remove --preset"),
    ],
)
def test_invalid_options_are_rejected_before_a_run_is_created(dialogue_workspace, options, message):
    with pytest.raises((PipelineError, ModelError), match=message):
        train(dialogue_workspace, "tiny", **options)
    assert list_runs(dialogue_workspace) == []


def test_cli_error_names_the_option(cli):
    assert "--learning-rate must be above 0" in cli("train", "--learning-rate", -1, ok=False).stderr


def test_continued_run_starts_from_parent_and_leaves_it_unchanged(dialogue_workspace, tmp_path):
    parent = train(dialogue_workspace, "tiny", steps=20, layers=1)
    parent_checkpoint = Checkpoint.load(parent.checkpoint)
    add_dialogues(dialogue_workspace, tmp_path, [("Good morning to you.", "Good morning, my friend.")])
    saved_stages = []

    def record_saved_stage(step):
        saved_stages.append(list_runs(dialogue_workspace)[0].stage)

    run = train(dialogue_workspace, from_run="tiny", on_step=record_saved_stage)

    checkpoint = Checkpoint.load(run.checkpoint)
    assert (run.name, run.settings["parent"], checkpoint.model.config.layers) == ("tiny-2", "tiny", 1)
    assert run.history[0].val_loss < parent.history[0].val_loss - 1
    assert run.tokens < run.data["dialogues"]["train_tokens"] * MAX_DEFAULT_EPOCHS / 4
    assert checkpoint.tokenizer.dumps() == parent_checkpoint.tokenizer.dumps()
    assert checkpoint.forms == bundled().forms
    assert set(saved_stages) - {""} == {"sft"}
    torch.testing.assert_close(load_weights(parent), parent_checkpoint.model.state_dict(), atol=0, rtol=0)
    assert train(dialogue_workspace, from_run="tiny", on_step=pytest.fail).name == "tiny-2"


def test_continued_run_never_validates_on_text_that_the_parent_trained_on(workspace, tmp_path):
    paths = [tmp_path / f"{name}.txt" for name in ("first", "second", "third")]
    for path in paths:
        path.write_text("\n".join(f"Line {index} of the {path.stem} file." for index in range(100)))
    import_files(workspace, paths[:2], filtered=False, kind="text")
    train(workspace, "tiny", steps=1)
    import_files(workspace, paths[2], filtered=False, kind="text")
    assert train(workspace, from_run="tiny", steps=1).data["passages"]["val"] == 0
    remove_import(workspace, paths[1:])  # the end of the text is now in the parent's training data
    with pytest.raises(PipelineError, match="may have trained on"):
        train(workspace, from_run="tiny", steps=1)
