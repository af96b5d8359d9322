import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import Template

from model.chat_format import CHAT_TEMPLATE, Dialogue, encode_dialogue
from model.errors import ModelError
from model.tokenizer import Tokenizer

TOKENIZER = Tokenizer.train(["Hello, how are you? I am fine. <bot> こんにちは"] * 3, 300)


@given(st.text() | st.sampled_from(["<bot>", "a<eos><user> b", "e\u0301  \r\n"]))
def test_text_round_trips_without_special_tokens(text):
    ids = TOKENIZER.encode(text)
    assert TOKENIZER.decode(ids) == text
    assert b"".join(TOKENIZER.token_bytes[token_id] for token_id in ids) == text.encode("utf-8")
    assert not TOKENIZER.special_ids & set(ids)
    assert TOKENIZER.encode_batch([text]) == [ids]


def test_external_tokenizer_keeps_ids_and_gains_special_tokens(tmp_path):
    external_tokenizer = tokenizers.SentencePieceBPETokenizer()
    external_tokenizer.train_from_iterator(["a cat sat on a mat"] * 3, vocab_size=30, show_progress=False)
    external_tokenizer.enable_truncation(2)
    external_tokenizer.save(str(tmp_path / "tokenizer.json"))
    external_tokenizer.no_truncation()
    tokenizer = Tokenizer.load(tmp_path)
    assert tokenizer.encode("a cat sat") == external_tokenizer.encode("a cat sat").ids
    assert (tokenizer.eos, tokenizer.vocab_size) == (
        external_tokenizer.get_vocab_size(),
        external_tokenizer.get_vocab_size() + 4,
    )
    assert b"".join(tokenizer.token_bytes[token_id] for token_id in tokenizer.encode("a cat sat")) == b" a cat sat"


def test_invalid_source_and_vocab_size_are_rejected(tmp_path):
    (tmp_path / "bad.json").write_text("{}", encoding="utf-8")
    for name in ("bad.json", "missing.json"):
        with pytest.raises(ModelError, match="Cannot load the tokenizer"):
            Tokenizer.load(tmp_path / name)
    with pytest.raises(ModelError, match="at least 260"):
        Tokenizer.train(["a"], 100)


def test_loss_mask_covers_replies_and_eos():
    ids, is_reply = encode_dialogue(TOKENIZER, Dialogue(("Hi <bot>", "Hello.", "Well?", "Fine."), memory="I am Al."))
    assert TOKENIZER.decode(ids) == "<memory>I am Al.<user>Hi <bot><bot>Hello.<eos><user>Well?<bot>Fine.<eos>"
    assert ids.count(TOKENIZER.bot) == 2
    assert (
        TOKENIZER.decode(token_id for token_id, is_target in zip(ids, is_reply, strict=True) if is_target)
        == "Hello.<eos>Fine.<eos>"
    )


@pytest.mark.parametrize("memory", ["", "I am Al."])
def test_chat_template_matches_encode_dialogue(memory):
    turns = ("Hi.", "Hello.", "Well?")
    roles = ("system", "user", "assistant", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, (memory, *turns), strict=True)]
    rendered = Template(CHAT_TEMPLATE).render(messages=messages, add_generation_prompt=True)
    stock_tokenizer = tokenizers.Tokenizer.from_str(TOKENIZER.dumps())
    assert stock_tokenizer.encode(rendered).ids == encode_dialogue(TOKENIZER, Dialogue(turns, memory)).ids


@given(st.text("aI 'ms.,!1é中\n\t\u00a0") | st.sampled_from(["I'm  fine . How   are you ? ", " <bot> x"]))
def test_word_cache_gives_same_ids_as_the_library(text):
    assert TOKENIZER._word_cache is not None
    assert [TOKENIZER.encode(text)] == TOKENIZER.encode_batch([text])
