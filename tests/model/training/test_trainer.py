import math
import signal
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
import torch

from model.checkpoint import Checkpoint
from model.config import Config
from model.data.datasets import DialogueDataset, TextDataset
from model.data.packing import Example
from model.errors import ModelError
from model.gpt import GPT
from model.tokenizer import Tokenizer
from model.training import trainer
from model.training.devices import DeviceConfig
from model.training.initialization import initialize_copy_head
from model.training.recipe import Recipe
from model.training.schedules import get_lr_multiplier
from model.training.step import StepSettings, TrainStep
from model.training.trainer import Stage, Trainer

BYTE_TOKENIZER = Tokenizer.train([], 260)
CONFIG = Config(layers=2, width=32, heads=2, vocab_size=260, context=32)
RECIPE = Recipe(steps=24, batch=128, rate=5e-3, dropout=0.1, weight_decay=0.1, full_depth_at=0.6)
CPU = torch.device("cpu")
FP32, FP16 = DeviceConfig(CPU, torch.float32), DeviceConfig(CPU, torch.float16)


def build_dataset(words, length):
    return TextDataset.from_texts([" ".join(Random(0).choices(words, k=length))], BYTE_TOKENIZER, window=32)


TRAIN, VAL = build_dataset(["red", "green", "blue"], 800).split(0.1)
BATCH = next(TRAIN.batches(4))


@pytest.fixture(autouse=True)
def enable_sampled_softmax(monkeypatch):
    monkeypatch.setattr("model.training.step.MIN_SAMPLED_VOCAB_SIZE", 0)


def build_model():
    torch.manual_seed(0)
    return GPT(CONFIG)


def run_trainer(recipe=RECIPE, train=TRAIN, val=VAL, device=FP32, **options):
    return Trainer(build_model(), train, val, recipe, device=device, **options).run()


def assert_same_weights(one, other, atol=0.0):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), atol=atol, rtol=0)


@pytest.mark.parametrize("device", [FP32, FP16, DeviceConfig(CPU, torch.bfloat16)], ids=str)
def test_training_converges_in_every_precision(device):
    steps = []
    result = run_trainer(device=device, on_step=steps.append)
    assert [step.loss for step in steps] == result.losses
    assert [step.step for step in steps] == list(range(1, 25))
    assert result.losses[0] > 2 > 1 > result.val_loss
    assert result.val_loss == pytest.approx(result.checkpoint.model.loss(*next(VAL.batches(99))).item(), abs=0.02)
    assert result.perplexity == pytest.approx(math.exp(result.val_loss))
    assert result.checkpoint.val_bpb == pytest.approx(result.val_loss / math.log(2), rel=0.01)
    assert all(block.mlp.down.weight.any() for block in result.checkpoint.model.blocks)


def test_overfitting_run_ends_on_best_weights():
    train, val = build_dataset("abcdefghijklmnop", 120).split(0.5)
    result = run_trainer(replace(RECIPE, steps=80, dropout=0), train, val)
    losses = [step.val_loss for step in result.validations]
    assert result.val_loss == min(losses) < losses[-1] - 0.1
    assert result.checkpoint.model.loss(*next(val.batches(99))).item() == pytest.approx(min(losses), abs=1e-4)


@pytest.mark.parametrize(("stop_at", "device"), [(5, FP32), (12, FP32), (17, FP16)])
def test_resume_after_sigint_gives_same_weights(tmp_path, stop_at, device):
    options = {"train": [Stage("pretrain", [(TRAIN, 1)], 0.5), Stage("sft", [(TRAIN, 1)])], "device": device}
    checkpoints, steps = [], []
    with pytest.raises(KeyboardInterrupt):
        run_trainer(
            **options,
            state_file=tmp_path / "state",
            on_step=lambda step: step.step == stop_at - 1 and signal.raise_signal(signal.SIGINT),
            on_checkpoint=checkpoints.append,
        )
    assert checkpoints[-1].step == stop_at
    resumed = run_trainer(**options, state_file=tmp_path / "state", on_step=steps.append)
    reference = run_trainer(**options)
    assert steps[0].step == stop_at + 1
    assert resumed.losses == reference.losses
    assert_same_weights(resumed.checkpoint.model, reference.checkpoint.model)


def test_corrupt_state_file_is_reported(tmp_path):
    (tmp_path / "state").write_bytes(b"half")
    with pytest.raises(ModelError, match="delete it to start this run from its first step"):
        run_trainer(state_file=tmp_path / "state")


def test_timed_run_follows_the_clock(monkeypatch):
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=count().__next__))  # a second a step
    result = run_trainer(replace(RECIPE, seconds=10, steps=1000))
    assert (len(result.losses), result.validations[-1].done) == (10, 1)


def test_lr_schedules():
    linear = partial(get_lr_multiplier, warmup_steps=10, decay="linear")
    cosine = partial(get_lr_multiplier, warmup_steps=10, decay="cosine")
    assert [linear(*at) for at in [(2, 0), (10, 0.3), (50, 0.675)]] == pytest.approx([0.2, 1, 0.5])
    assert [cosine(50, done) for done in (0, 1 / 3, 0.5)] == pytest.approx([1, 0.75, 0.5])
    assert linear(99, 1) == cosine(99, 1) == 0.01


def test_recipe_defaults_follow_corpus_size():
    small, large = (Recipe.choose(Config.preset("16m"), tokens, device=FP32) for tokens in (100_000, 400_000_000))
    assert (small.tokens, large.tokens) == pytest.approx((400_000, 400_000_000), rel=0.01)
    assert small.batch < large.batch
    assert small.weight_decay > large.weight_decay
    assert (small.dropout, large.dropout, small.compiled, large.compiled) == (0, 0, False, True)
    assert Recipe.choose(CONFIG, 100_000, passes=20, device=FP32).dropout == 0.1


@pytest.mark.parametrize("length", [{"minutes": 0}, {"passes": math.nan}, {"steps": -1}, {"minutes": 1, "steps": 1}])
def test_invalid_length_is_rejected(length):
    with pytest.raises(ModelError, match="`"):
        Recipe.choose(CONFIG, 1000, **length)


def test_oom_fallback_gives_same_gradients(monkeypatch):
    reference, limited = (TrainStep(build_model(), FP32, replace(RECIPE, dropout=0)) for _ in range(2))
    compute_hidden_states = limited.model.compute_hidden_states
    max_rows = 1

    def raise_oom(tokens, document_ids, **options):
        if len(tokens) > max_rows:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return compute_hidden_states(tokens, document_ids, **options)

    monkeypatch.setattr(limited.model, "compute_hidden_states", raise_oom)
    uneven = BATCH._replace(targets=BATCH.targets.clone())
    uneven.targets[0, 3:] = -100
    assert limited.step(uneven, StepSettings()).item() == pytest.approx(reference.step(uneven, StepSettings()).item())
    assert limited.micro_batch_size == 1
    torch.testing.assert_close(
        *([weight.grad for weight in train_step.model.parameters()] for train_step in (reference, limited))
    )
    max_rows = 0
    with pytest.raises(ModelError, match="Out of memory"):
        limited.step(uneven, StepSettings())


def test_fp16_overflow_skips_whole_step():
    train_step = TrainStep(build_model(), FP16, RECIPE)
    train_step.model.norm.weight.register_hook(lambda gradient: gradient * math.inf)
    train_step.step(BATCH, StepSettings())
    assert_same_weights(train_step.model, build_model())
    assert train_step.scaler.scale == 2**15


def test_non_finite_loss_stops_run_and_keeps_checkpoint_finite(monkeypatch):
    calls = count()
    checkpoints = []
    original = GPT.compute_hidden_states

    def compute_hidden_states(*arguments, **options):
        return original(*arguments, **options) * (1 if next(calls) < 12 else math.nan)

    monkeypatch.setattr(GPT, "compute_hidden_states", compute_hidden_states)
    with pytest.raises(ModelError, match="NaN or infinite"):
        run_trainer(on_checkpoint=checkpoints.append)
    assert math.isfinite(checkpoints[-1].val_loss)
    assert all(weight.isfinite().all() for weight in checkpoints[-1].model.parameters())


def test_compiler_failure_falls_back_to_eager(monkeypatch):
    def failing_backend(graph, inputs):
        raise OSError("No working C++ compiler found")

    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_(function, backend=failing_backend))
    assert run_trainer(replace(RECIPE, compiled=True, steps=3)).losses == run_trainer(replace(RECIPE, steps=3)).losses


def test_docs_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "training.md").read_text(encoding="utf-8")
    example = page.split("```python")[2].partition("```")[0].strip().partition("\n")[2]  # without its import
    names = {kind.__name__: kind for kind in (GPT, Config, Recipe, TextDataset, Trainer)}
    monkeypatch.chdir(tmp_path)
    exec(example, names)
    assert Checkpoint.load("my-model").val_loss == names["result"].val_loss < 1


def compute_logits_after_common_tokens(tokens, add_identity_vectors):
    """An untrained model's logits. Its texts are the common tokens 0 to 9, and six of a subject's 20 own tokens."""
    torch.manual_seed(0)
    model = GPT(Config(layers=2, width=192, heads=3, vocab_size=820, context=8))
    subjects = [20 * (1 + i % 40) + torch.randperm(20)[:6] for i in range(4000)]
    initialize_copy_head(model, [Example([*range(10)] * 3 + own.tolist()) for own in subjects], add_identity_vectors)
    assert not model.embedding.weight[:10, -48:].any()
    return model(torch.stack((tokens, torch.full_like(tokens, 3), torch.full_like(tokens, 4)), dim=1))[:, -1]


def test_copy_head_predicts_context_topic():
    tokens = torch.arange(100, 300)
    by_subject = compute_logits_after_common_tokens(tokens, add_identity_vectors=False).unflatten(1, (-1, 20)).mean(-1)
    assert (by_subject[:, 1:].argmax(-1) + 1 == tokens // 20).all()


def test_identity_vectors_make_context_token_most_likely():
    tokens = torch.arange(100, 300)
    is_correct = [
        (compute_logits_after_common_tokens(tokens, add_identity_vectors)[:, 20:].argmax(-1) + 20 == tokens)
        for add_identity_vectors in (False, True)
    ]
    assert is_correct[0].float().mean() < 0.7 < 0.95 < is_correct[1].float().mean()


def test_depth_growth_starts_with_one_block():
    model = build_model()
    is_last_block_trained = []

    def record_depth(step):
        is_last_block_trained.append(model.blocks[-1].mlp.down.weight.any())

    Trainer(model, TRAIN, VAL, replace(RECIPE, copying=2, steps=6), device=FP32, on_step=record_depth).run()
    assert not is_last_block_trained[0]
    assert is_last_block_trained[-1]


def test_gpu_step_never_reads_device_memory(monkeypatch):
    """A meta tensor has no data, so any synchronization with the host raises."""
    monkeypatch.setattr(DeviceConfig, "autocast", lambda self: nullcontext())
    train_step = TrainStep(build_model(), DeviceConfig(torch.device("meta"), torch.float16), RECIPE)
    assert train_step.step(BATCH, StepSettings(copy_weight=1.0)).is_meta


def test_deferred_logging_gives_same_steps_and_weights(monkeypatch):
    expected_steps = []
    expected = run_trainer(on_step=expected_steps.append)
    monkeypatch.setattr(DeviceConfig, "is_asynchronous", True)
    monkeypatch.setattr(trainer, "LOG_INTERVAL_SECONDS", math.inf)
    monkeypatch.setattr(trainer, "GPU_VALIDATION_BATCH_DIVISOR", 1)
    flush_sizes = []
    flush_steps = Trainer._flush_steps

    def record_flush(self, progress, pending_steps, *arguments):
        flush_sizes.append(len(pending_steps))
        return flush_steps(self, progress, pending_steps, *arguments)

    monkeypatch.setattr(Trainer, "_flush_steps", record_flush)
    steps = []
    result = run_trainer(on_step=steps.append)
    assert max(flush_sizes) > 3
    assert [replace(step, seconds=0) for step in steps] == [replace(step, seconds=0) for step in expected_steps]
    assert_same_weights(result.checkpoint.model, expected.checkpoint.model)


def test_continuing_from_a_checkpoint_keeps_chat_stage_and_wordlist():
    parent = replace(run_trainer().checkpoint, stage="sft", wordlist="list", forms=frozenset({"red"}), roles=("a",))
    result = Trainer(parent, TRAIN, VAL, replace(RECIPE, steps=2), device=FP32).run()
    checkpoint = result.checkpoint
    assert result.losses[0] < 1
    assert checkpoint.is_chat_model
    assert (checkpoint.wordlist, checkpoint.forms, checkpoint.roles) == ("list", {"red"}, ("a",))
    other_dataset = TextDataset.from_texts(["red red red"], window=32)
    with pytest.raises(ModelError, match="different tokenizers"):
        Trainer(parent, other_dataset, other_dataset, RECIPE, device=FP32)


def test_training_on_dialogues_gives_a_chat_model():
    dataset = DialogueDataset([("red?", "green."), ("blue?", "red.")], BYTE_TOKENIZER, 32)
    assert run_trainer(replace(RECIPE, steps=2), dataset, dataset).checkpoint.is_chat_model
