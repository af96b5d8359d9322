import pytest
import torch

from model.chat_format import CHAT_TEMPLATE
from model.export.qwen3 import build_qwen3_config, convert_weights_to_qwen3
from pipeline.evaluation.adapters import NativeAdapter, Reply, score_with_sliding_window
from pipeline.evaluation.runner import evaluate
from pipeline.evaluation.ssa import CONTROL_REPLY
from pipeline.evaluation.transformers_adapter import TransformersAdapter
from tests.support.evaluation import fill_sheet


def save_transformers_model(model, bot, directory):
    model.save_pretrained(directory)
    tokenizer_path = directory / "native_tokenizer.json"
    tokenizer_path.write_text(bot.tokenizer.dumps(), "utf-8")
    pytest.importorskip("transformers").PreTrainedTokenizerFast(
        tokenizer_file=str(tokenizer_path), eos_token="<eos>", chat_template=CHAT_TEMPLATE
    ).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def qwen3_directory(bot, tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    gpt = bot.checkpoint.model
    model = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**build_qwen3_config(gpt.config)))
    model.load_state_dict(convert_weights_to_qwen3(gpt), strict=False)
    return save_transformers_model(model, bot, tmp_path_factory.mktemp("qwen3"))


def test_sliding_window_scores_each_token_once_after_its_predecessor():
    def score_consecutive_ids(prompt, continuations):
        assert len(prompt) + max(map(len, continuations)) <= 10
        assert all(ids[0] == prompt[-1] + 1 for ids in continuations)
        return [float(sum(ids)) for ids in continuations]

    continuations = [list(range(3, 3 + length)) for length in (0, 7, 8, 35, 1)]
    assert score_with_sliding_window(score_consecutive_ids, 10, [0, 1, 2], continuations) == list(
        map(sum, continuations)
    )


def test_log_probability_of_a_reply_grows_past_the_context(bot):
    sentence = " ".join(["Jumping zebras vex a quick dwarf."] * 6)
    assert len(bot.tokenizer.encode(sentence)) > bot.engine.config.context
    single, quadruple = NativeAdapter(bot).score_replies(("Hello!",), [sentence, " ".join([sentence] * 4)])
    assert quadruple == pytest.approx(4 * single, rel=0.1)


def test_replies_are_scored_after_the_prompt_that_chat_builds(bot):
    turns = ("My name is Anna.", *("I see.", "I am tired.") * 8, "Go to bed.", "What is my name?")
    continuation = [*bot.tokenizer.encode("You are Anna."), bot.tokenizer.eos]
    expected = bot.engine.score_continuations(bot.reply(turns).prompt, [continuation])
    assert NativeAdapter(bot).score_replies(turns, ["You are Anna."]) == pytest.approx(expected)


def test_gpt2_is_scored_and_a_long_chat_is_truncated_to_its_context(bot, tmp_path):
    transformers = pytest.importorskip("transformers")
    tokenizer = bot.tokenizer
    sizes = {"n_layer": 1, "n_embd": 16, "n_head": 1, "n_positions": 80, "vocab_size": tokenizer.vocab_size}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    adapter = TransformersAdapter(save_transformers_model(model, bot, tmp_path))
    reply = [*tokenizer.encode("Good morning."), tokenizer.eos]
    ids = torch.tensor([tokenizer.user, *tokenizer.encode("Hello!"), tokenizer.bot, *reply])
    expected = model(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])[-len(reply) :].sum().item()
    long_chat = (*("I am tired. " * 9, "Go to bed.") * 9, "Hello!")
    assert adapter.score_replies(long_chat, ["Good morning."]) == pytest.approx([expected], abs=1e-3)
    assert adapter.generate_replies([long_chat]) == adapter.generate_replies([long_chat])


def test_same_weights_score_the_same_through_transformers(bot, qwen3_directory):
    native, exported = NativeAdapter(bot), TransformersAdapter(qwen3_directory)
    turns = ("Hello!", "Good morning.", "Hello!")
    texts = ["You said that.", "No", "Go to bed now, please.", "It is a quokka. " * 40]
    assert exported.score_replies(turns, texts) == pytest.approx(native.score_replies(turns, texts), rel=1e-4, abs=1e-3)
    assert exported.score_texts(texts) == pytest.approx(native.score_texts(texts), rel=1e-4, abs=1e-3)
    chats = [turns, ("I am tired.",)]
    expected = [Reply("You said that.", True), Reply("Go to bed.", True)]
    assert exported.generate_replies(chats) == native.generate_bare_replies(chats) == expected


def test_transformers_model_gets_ssa_from_a_sheet(workspace, qwen3_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.evaluation.transformers_adapter.MAX_REPLY_TOKENS", 6)
    sheet_path = tmp_path / "sheet.csv"
    evaluate(workspace, transformers=qwen3_directory, short=True, write_sheet=sheet_path)
    assert fill_sheet(sheet_path, lambda reply: int(reply == CONTROL_REPLY)) == 200
    metrics = evaluate(workspace, transformers=qwen3_directory, short=True, read_sheet=sheet_path).metrics
    assert (metrics["ssa"].value, metrics["ssa_control"].value) == (0, 0.5)
