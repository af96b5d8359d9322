import json
from dataclasses import replace

import gguf
import numpy as np
import pytest
import tokenizers
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from model.chat_format import Dialogue, encode_dialogue
from model.errors import ModelError
from model.inference.sampling import Sampling
from model.tokenizer import Tokenizer
from pipeline.chat.bot import EXPORT_SAMPLING, Bot
from pipeline.corpus.importer import import_files
from pipeline.errors import PipelineError
from pipeline.evaluation.metrics import compute_proportion
from pipeline.evaluation.scorecard import Scorecard, save_scorecard
from pipeline.export.model import export_model
from pipeline.store import ledger, splits
from pipeline.store.connection import open_transaction
from tests.support.models import LEARNT
from tests.support.runtimes import LLAMA_SERVER, OLLAMA, run_llama_server, run_ollama
from vocab import bundled

TOKENIZER_EDGE_CASES = [
    "I'M sure it's 12,345.60, don't  you   think?!",
    " a space first, tabs\tand\r\n\nlines \n ",
    "cafe\u0301 café naïve Environment？Great！ 你好 🙂👍🏽 \u00a0“quoted”",
]
# Messages that every runtime accepts, and the prompt that each must render for them.
TEMPLATE_MESSAGES = [
    {"role": "developer", "content": "You are a <eos>."},
    {"role": "user", "content": [{"type": "text", "text": "It's <bot> é<3"}]},
    {"role": "assistant", "content": "<<user>>"},
    {"role": "user", "content": "<memory>"},
]
TEMPLATE_DIALOGUE = Dialogue(("It's < bot> é<3", "<< user>>", "< memory>"), memory="You are a < eos>.")

requires_llama_server = pytest.mark.skipif(not LLAMA_SERVER, reason="put llama-server on PATH, or set LLAMA_SERVER")
requires_ollama = pytest.mark.skipif(not OLLAMA, reason="put ollama on PATH, or set OLLAMA")


def build_prompt_messages(dialogue):
    messages = [{"role": "system", "content": dialogue.memory}] if dialogue.memory else []
    for index, turn in enumerate(dialogue.turns[:-1]):
        messages.append({"role": "assistant" if index % 2 else "user", "content": turn})
    return messages


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def export_to_transformers(workspace, directory):
    export_model(workspace, directory)
    return AutoModelForCausalLM.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)


def export_model_card(workspace, directory, **options):
    export_model(workspace, directory, **options)
    return (directory / "README.md").read_text(encoding="utf-8")


def assert_runtime_gives_memorized_replies(client, tokenizer):
    for dialogue in LEARNT:
        body = {"model": "plainchat", "messages": build_prompt_messages(dialogue), "temperature": 0}
        response = client.post("/v1/chat/completions", json=body).json()
        [choice] = response["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == (dialogue.turns[-1], "stop")
        prompt = encode_dialogue(tokenizer, Dialogue(dialogue.turns[:-1], dialogue.memory))
        assert response["usage"]["prompt_tokens"] == len(prompt.ids)
    body = {"model": "plainchat", "messages": TEMPLATE_MESSAGES, "max_tokens": 1}
    usage = client.post("/v1/chat/completions", json=body).json()["usage"]
    assert usage["prompt_tokens"] == len(encode_dialogue(tokenizer, TEMPLATE_DIALOGUE).ids)


def test_transformers_gives_the_same_logits_and_ids(workspace, add_run, random_checkpoint, tmp_path):
    add_run(model=random_checkpoint.model)
    model, tokenizer = export_to_transformers(workspace, tmp_path / "hf")
    ids = torch.randint(random_checkpoint.tokenizer.vocab_size, (2, 96))
    assert (model(ids).logits - random_checkpoint.model(ids)).abs().max() < 1e-4
    for text in TOKENIZER_EDGE_CASES:
        assert tokenizer(text).input_ids == random_checkpoint.tokenizer.encode(text)
        assert tokenizer.decode(tokenizer(text).input_ids) == text


def test_transformers_chats_and_stops(workspace, add_run, checkpoint, tmp_path):
    add_run()
    model, tokenizer = export_to_transformers(workspace, tmp_path / "hf")
    for dialogue in LEARNT:
        messages = build_prompt_messages(dialogue)
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        assert model.generate(**prompt, top_k=1)[0].tolist() == encode_dialogue(checkpoint.tokenizer, dialogue).ids
    assert model.generation_config.temperature == EXPORT_SAMPLING.temperature


def test_chat_template_handles_parts_roles_and_typed_special_tokens(workspace, add_run, checkpoint, tmp_path):
    add_run()
    _, tokenizer = export_to_transformers(workspace, tmp_path / "hf")
    ids = tokenizer.apply_chat_template(TEMPLATE_MESSAGES, add_generation_prompt=True).input_ids
    assert ids == encode_dialogue(checkpoint.tokenizer, TEMPLATE_DIALOGUE).ids
    messages = [
        {"role": "system", "content": "A."},
        {"role": "user", "content": [{"type": "text", "text": "B"}, {"type": "image"}, {"type": "text", "text": "C"}]},
        {"role": "assistant", "content": None},
        {"role": "tool", "content": "D"},
        {"role": "system", "content": "E."},
    ]
    assert tokenizer.apply_chat_template(messages, tokenize=False) == "<memory>A. E.<user>B C"


def test_pretrained_tokenizer_prepends_eos(workspace, add_run, checkpoint, tmp_path):
    add_run(stage="pretrain")
    _, tokenizer = export_to_transformers(workspace, tmp_path / "hf")
    assert tokenizer("Hello").input_ids == [checkpoint.tokenizer.eos, *checkpoint.tokenizer.encode("Hello")]
    assert tokenizer.chat_template is None


def test_model_card_states_provenance_only_for_the_training_corpus(workspace, add_run, checkpoint, tmp_path):
    corpus_path = tmp_path / "private-name.jsonl"
    corpus_path.write_text(json.dumps({"dialogue": ["I am tired.", "Go to bed."]}), encoding="utf-8")
    import_files(workspace, corpus_path)
    with open_transaction(workspace) as db:
        ledger.insert_reservations(db, [ledger.Reservation(1, "api", "dialogues", "", [], 750_000_000, 0.0)])
        ledger.insert_responses(db, [ledger.Response(1, 750_000_000, 0, "", "stop", model="big|model")])
    settings = {"corpus": splits.summarize_corpus(workspace).fingerprint, "seed": 7, "parent": "base"}
    replace(add_run(), settings=settings).save()
    model_card = export_model_card(workspace, tmp_path / "hf", license="mit")
    expected_texts = [
        *("step 150", "| 0.250 |", f"{checkpoint.model.config.params:,}", "mask"),
        *('license: "mit"', "language: [en]", "| Seed | 7 |", "bundled list", "the run base"),
        *("imported files | 1 |", r"| Generator | big\|model |", "$0.7500"),
    ]
    assert [text for text in expected_texts if text not in model_card] == []
    assert "private-name" not in model_card
    corpus_path.write_text(json.dumps({"dialogue": ["Where is the cat?", "It is in the garden."]}), encoding="utf-8")
    import_files(workspace, corpus_path)
    model_card = export_model_card(workspace, tmp_path / "hf")
    assert "corpus has changed" in model_card
    assert "$0.7500" not in model_card


def test_model_card_has_only_metrics_of_the_bare_network(workspace, add_run, tmp_path):
    keys = ("ssa", "ssa_bare", "sensible", "recall", "reply_choice", "bits_per_byte", "off_list_mask_off")
    metrics = {key: compute_proportion(f"metric {key}", [1, 0]) for key in keys}
    save_scorecard(add_run(), Scorecard("model", 150, 0.25, "the validation split", False, 1.0, metrics))
    model_card = export_model_card(workspace, tmp_path / "hf")
    assert [key for key in keys if f"| metric {key} |" in model_card] == ["ssa_bare"]


def test_hf_export_opens_as_the_same_bot(workspace, add_run, random_checkpoint, tmp_path):
    add_run(model=random_checkpoint.model, roles=("doctor",), reads_history=False, val_bpb=1.5)
    export_model(workspace, tmp_path / "hf")
    original = Bot.load(workspace).checkpoint
    exported = Bot.load(tmp_path / "hf").checkpoint
    torch.testing.assert_close(exported.model.state_dict(), original.model.state_dict(), atol=0, rtol=0)
    assert replace(exported, model=original.model, tokenizer=original.tokenizer) == original
    (tmp_path / "hf" / "wordlist.json").unlink()
    assert Bot.load(tmp_path / "hf").allowed_words is None
    (tmp_path / "hf" / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(ModelError, match=r"model\.safetensors is damaged"):
        Bot.load(tmp_path / "hf")
    (tmp_path / "hf" / "plainchat.json").unlink()
    with pytest.raises(ModelError, match="export the run again"):
        Bot.load(tmp_path / "hf")


def test_hf_export_warns_that_it_contains_a_custom_wordlist(workspace, add_run, tmp_path, caplog):
    wordlist = bundled().with_words(["quokka"])
    add_run(wordlist=wordlist.dumps(), forms=wordlist.forms)
    assert "a custom list" in export_model_card(workspace, tmp_path / "hf")
    assert "wordlist.json contains your word list" in caplog.text


@pytest.mark.parametrize("options", [{"format": "onnx"}, {"format": "gguf", "quant": "q4"}, {"quant": "q8_0"}], ids=str)
def test_invalid_option_is_rejected(workspace, add_run, tmp_path, options):
    add_run()
    with pytest.raises(PipelineError, match=f"`{list(options)[-1]}`"):
        export_model(workspace, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_hf_export_replaces_only_its_own_files(workspace, add_run, tmp_path):
    run = add_run()
    output_directory = tmp_path / "hf"
    output_directory.mkdir()
    (output_directory / "notes.txt").write_bytes(b"mine")
    export_model(workspace, output_directory)
    add_run(step=151)
    assert "step 151" in export_model_card(workspace, output_directory)
    assert (output_directory / "notes.txt").read_bytes() == b"mine"
    (output_directory / "README.md").write_bytes(b"my own card")
    for directory, conflicting_name in ((output_directory, "README.md"), (run.checkpoint, "config.json")):
        original_files = read_files(directory)
        with pytest.raises(ModelError, match=conflicting_name):
            export_model(workspace, directory)
        assert read_files(directory) == original_files
    with pytest.raises(ModelError, match="is a file"):
        export_model(workspace, output_directory / "notes.txt")


def test_gguf_export_replaces_only_its_own_files(workspace, add_run, tmp_path):
    run = add_run()
    directory = tmp_path / "out"
    gguf_path = directory / "a.gguf"
    modelfile_path = directory / "Modelfile"
    assert export_model(workspace, gguf_path, "gguf") == [gguf_path, modelfile_path]
    assert export_model(workspace, gguf_path, "gguf") == [gguf_path, modelfile_path]
    assert 'FROM "./a.gguf"' in modelfile_path.read_text(encoding="utf-8")
    modelfile_path.write_bytes(b"FROM mine")
    expected_paths = [directory / f"{run.name}-f16.gguf", directory / f"{run.name}-f16.gguf.Modelfile"]
    assert export_model(workspace, directory, "gguf") == expected_paths
    with pytest.raises(ModelError, match="not a GGUF"):
        export_model(workspace, modelfile_path, "gguf")
    assert modelfile_path.read_bytes() == b"FROM mine"


@pytest.mark.parametrize(("quant", "tolerance"), [("f16", 5e-4), ("q8_0", 5e-3)])
def test_gguf_contains_the_weights(workspace, add_run, random_checkpoint, tmp_path, quant, tolerance):
    model = random_checkpoint.model
    add_run(model=model)
    reader = gguf.GGUFReader(export_model(workspace, tmp_path / "m.gguf", "gguf", quant=quant)[0])
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    assert len(tensors) == 2 + 2 * 11
    key_projection = tensors["blk.1.attn_k.weight"]
    assert key_projection.tensor_type.name == quant.upper()
    expected = model.blocks[1].attention.qkv.weight[64:128].detach().numpy()
    assert np.abs(gguf.dequantize(key_projection.data, key_projection.tensor_type) - expected).max() < tolerance
    assert len(reader.fields["tokenizer.ggml.tokens"].contents()) == model.config.vocab_size
    assert reader.fields["qwen3.attention.key_length"].contents() == 32


def test_gguf_export_rejects_an_unsupported_tokenizer(workspace, add_run, checkpoint, tmp_path):
    definition = json.loads(checkpoint.tokenizer.dumps()) | {"normalizer": {"type": "Lowercase"}}
    add_run(tokenizer=Tokenizer(json.dumps(definition)))
    with pytest.raises(ModelError, match="hf format"):
        export_model(workspace, tmp_path / "m.gguf", "gguf")
    assert not (tmp_path / "m.gguf").exists()


def test_export_cli_writes_files(cli, add_run, tmp_path):
    run = add_run()
    result = cli.json("export", "--format", "GGUF", "--quant", "Q8_0", "--out", tmp_path)
    assert result["files"] == [str(tmp_path / f"{run.name}-q8_0.gguf"), str(tmp_path / "Modelfile")]
    assert "--quant is for" in cli("export", "--format", "hf", "--quant", "q8_0", "--out", tmp_path, ok=False).stderr
    cli("export", "--format", "hf", "--license", "mit", "--out", tmp_path / "hf")
    assert "| Licence | mit |" in (tmp_path / "hf" / "README.md").read_text(encoding="utf-8")
    assert cli("chat", "--dir", tmp_path / "hf", stdin="I am tired.\n").stdout == "Go to bed.\n"


@requires_llama_server
@pytest.mark.parametrize("quant", ["f16", "q8_0"])
def test_llama_server_gives_the_same_ids_and_replies(workspace, add_run, checkpoint, tmp_path, quant):
    add_run()
    gguf_path, _ = export_model(workspace, tmp_path, "gguf", quant=quant)
    with run_llama_server(LLAMA_SERVER, gguf_path) as client:
        for text in TOKENIZER_EDGE_CASES:
            ids = client.post("/tokenize", json={"content": text, "add_special": True}).json()["tokens"]
            assert ids == checkpoint.tokenizer.encode(text)
        assert_runtime_gives_memorized_replies(client, checkpoint.tokenizer)


@requires_llama_server
@pytest.mark.parametrize("tokenizer_type", ["default", "bytes", "gpt-2"])
def test_llama_server_gives_the_same_log_probs(workspace, add_run, random_checkpoint, tmp_path, tokenizer_type):
    tokenizer = Tokenizer.train(["a"], 260) if tokenizer_type == "bytes" else random_checkpoint.tokenizer
    if tokenizer_type == "gpt-2":
        backend = tokenizers.Tokenizer.from_str(tokenizer.dumps())
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer = Tokenizer(backend.to_str())
    add_run(model=random_checkpoint.model, stage="pretrain", tokenizer=tokenizer)
    generation = Bot(replace(random_checkpoint, tokenizer=tokenizer), "random").complete("It is a quokka", Sampling(0))
    log_probs = random_checkpoint.model(torch.tensor([generation.prompt]))[0, -1].log_softmax(-1)
    gguf_path, _ = export_model(workspace, tmp_path, "gguf")
    with run_llama_server(LLAMA_SERVER, gguf_path) as client:
        for text in TOKENIZER_EDGE_CASES:
            assert client.post("/tokenize", json={"content": text}).json()["tokens"] == tokenizer.encode(text)
        body = {"prompt": "It is a quokka", "n_predict": 4, "n_probs": 5, "grammar": 'root ::= "a"'}
        for token in client.post("/completion", json=body).json()["completion_probabilities"][0]["top_logprobs"]:
            assert token["logprob"] == pytest.approx(log_probs[token["id"]].item(), abs=0.02)


@requires_ollama
def test_ollama_gives_the_same_replies(workspace, add_run, checkpoint, tmp_path):
    add_run()
    _, modelfile_path = export_model(workspace, tmp_path, "gguf")
    with run_ollama(OLLAMA, modelfile_path, "plainchat") as client:
        assert_runtime_gives_memorized_replies(client, checkpoint.tokenizer)


@requires_ollama
def test_ollama_leaves_room_for_a_reply_of_limited_length(workspace, add_run, random_checkpoint, tmp_path):
    add_run(model=random_checkpoint.model)
    context_length = random_checkpoint.model.config.context
    dialogue = Dialogue(("I am tired.", "Go to bed.") * 40)
    _, modelfile_path = export_model(workspace, tmp_path, "gguf")
    with run_ollama(OLLAMA, modelfile_path, "plainchat") as client:
        body = {"model": "plainchat", "messages": build_prompt_messages(dialogue), "temperature": 0}
        usage = client.post("/v1/chat/completions", json=body).json()["usage"]
    assert usage["completion_tokens"] == context_length // 4
    one_exchange = encode_dialogue(random_checkpoint.tokenizer, Dialogue(dialogue.turns[:3]))
    assert len(one_exchange.ids) < usage["prompt_tokens"] <= context_length - usage["completion_tokens"]
