import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from model.config import Config
from model.errors import ModelError
from model.gpt import GPT
from model.inference.constraints import VocabularyConstraint
from model.inference.engine import InferenceEngine, KVCache, SequenceInput
from model.inference.generation import Generation, finish_all
from model.inference.hypothesis import DecodingRequest
from model.inference.sampling import Sampling
from model.tokenizer import Tokenizer
from vocab import bundled, words

TEXTS = [
    "I don't know Tom's ex-wife, a well-known co-worker. It's 9 p.m. on the 2nd! The dogs' carpet is 's n't re- x-",
    'She said "hello" (twice) - and the children were happy in the café. 猫と犬\n\tZorblat platypus',
]
GREEDY = Sampling(temperature=0)


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.train(TEXTS * 2, 400)


@pytest.fixture(scope="module")
def gpt(tokenizer):
    torch.manual_seed(0)
    model = GPT(Config(layers=2, width=32, heads=2, vocab_size=tokenizer.vocab_size, context=32)).eval()
    for weight in model.requires_grad_(False).parameters():
        weight += 0.2 * torch.randn_like(weight)
    return model


@pytest.fixture(scope="module")
def engine(gpt):
    return InferenceEngine(gpt)


@pytest.fixture(scope="module")
def constraint():
    return VocabularyConstraint(bundled().forms, words)


def start_generation(engine, tokenizer, prompt, sampling, max_tokens, constraint=None, is_reply=False, **options):
    request = DecodingRequest(
        tokenizer=tokenizer,
        prompt=prompt,
        sampling=sampling,
        max_tokens=max_tokens,
        constraint=constraint,
        is_reply=is_reply,
    )
    return Generation(engine, request, **options)


class ScriptedEngine(InferenceEngine):
    """Prefers the bytes of one text, then <eos>."""

    def __init__(self, gpt, tokenizer, text):
        super().__init__(gpt)
        self.scripted_ids = iter([tokenizer.token_bytes.index(bytes([byte])) for byte in text.encode()])
        self.eos = tokenizer.eos

    def compute_logits(self, hidden):
        logits = np.zeros((1, self.config.vocab_size), np.float32)
        logits[0, self.eos] = 1
        logits[0, next(self.scripted_ids, self.eos)] = 2
        return logits


def test_cached_logits_are_the_models_own(gpt, engine):
    ids = list(range(40, 72))
    cache = KVCache(gpt.config)
    parts = [engine.forward([SequenceInput(cache, a, ids[a:b])])[0] for a, b in [(0, 9), (9, 10), (10, 31), (31, 32)]]
    assert engine.compute_logits(np.concatenate(parts)) == pytest.approx(gpt(torch.tensor([ids]))[0].numpy(), abs=1e-4)


def test_continuations_that_share_a_context_score_as_they_do_alone(gpt, engine):
    context, continuations = [5, 6, 7], [[8], [9, 10, 11, 12], [13, 14]] * 200  # enough for several passes
    expected = []
    for ids in continuations[:3]:
        log_probs = gpt(torch.tensor([context + ids]))[0].log_softmax(-1)
        expected.append(sum(float(log_probs[2 + i, token]) for i, token in enumerate(ids)))
    assert engine.score_continuations(context, continuations) == pytest.approx(expected * 200, abs=1e-3)


def test_greedy_tokens_are_those_of_the_plain_model(gpt, engine, tokenizer):
    ids = [50, 60]
    for _ in range(12):
        ids.append(4 + int(gpt(torch.tensor([ids]))[0, -1, 4:].argmax()))  # the first four are special
    generation = start_generation(engine, tokenizer, ids[:2], GREEDY, 12)
    generation.finish()
    assert (generation.tokens, generation.finish_reason, generation.prompt_tokens, generation.completion_tokens) == (
        ids[2:],
        "length",
        2,
        12,
    )


def test_generations_give_the_same_text_alone_interleaved_and_in_a_batch(engine, tokenizer):
    def start_generations():
        return [start_generation(engine, tokenizer, [50, 60], Sampling(1, 0, 1, seed), 45) for seed in (-1, 1, 2, 3)]

    alone = ["".join(generation) for generation in start_generations()]
    interleaved, batch = start_generations(), start_generations()
    for _ in range(45):
        for generation in interleaved:
            next(generation, None)
    finish_all(batch)
    assert alone == [generation.text for generation in interleaved] == [generation.text for generation in batch]
    assert len(set(alone)) == 4
    assert max(generation.completion_tokens for generation in batch) == 45  # past the context of 32


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(1, 0, 1), [0.1, 0.6, 0.3]),
        (Sampling(0.5, 0, 1), [1 / 46, 36 / 46, 9 / 46]),
        (Sampling(1, 2, 1), [0, 2 / 3, 1 / 3]),
        (Sampling(1, 99, 0.7), [0, 2 / 3, 1 / 3]),
        (Sampling(1, 0, 0), [0, 1, 0]),
        (GREEDY, [0, 1, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_probabilities(sampling, expected):
    logits, rng = np.log(np.float32([0.1, 0.6, 0.3])), np.random.default_rng(0)
    draws = [next(sampling.iter_candidate_tokens(logits, rng)) for _ in range(2000)]
    assert np.bincount(draws, minlength=3) / 2000 == pytest.approx(expected, abs=0.03)
    assert sorted(sampling.iter_candidate_tokens(logits, rng)) == [0, 1, 2]


@pytest.mark.parametrize(
    "settings", [{"temperature": -1}, {"temperature": float("nan")}, {"top_k": -1}, {"top_p": 1.5}, {"best_of": 0}]
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ModelError, match="must be"):
        Sampling(**settings)


def test_a_stream_holds_back_half_a_character(gpt, tokenizer):
    generation = start_generation(ScriptedEngine(gpt, tokenizer, "猫é犬"), tokenizer, [5], GREEDY, 7)
    assert list(generation) == ["", "", "猫", "", "é", "", ""]


def test_a_reply_is_one_line_with_no_control_characters(gpt, tokenizer):
    generation = start_generation(
        ScriptedEngine(gpt, tokenizer, " a\n\nb\u2028c\x1bd \n"), tokenizer, [5], GREEDY, 30, is_reply=True
    )
    assert (generation.finish(), generation.finish_reason) == ("a b cd", "stop")


def test_a_reply_is_never_empty(gpt, tokenizer, constraint):
    generation = start_generation(
        ScriptedEngine(gpt, tokenizer, ""), tokenizer, [5], GREEDY, 30, constraint, is_reply=True
    )
    assert generation.finish()


@pytest.mark.parametrize(
    "text", ["I don't know Tom's well-known dogs' names.", 'At 9:30 on the 1st, she said "OK" - twice!', "Hi, Émile."]
)
def test_the_constraint_lets_good_text_through_byte_by_byte(gpt, tokenizer, constraint, text):
    generation = start_generation(
        ScriptedEngine(gpt, tokenizer, text), tokenizer, [5], GREEDY, 99, constraint.with_words(["émile"])
    )
    assert generation.finish() == text


@pytest.mark.parametrize(("limit", "expected"), [(5, "A"), (7, "A"), (8, "A carpet"), (9, "A carpet.")])
def test_the_length_limit_cuts_no_word_short(gpt, tokenizer, constraint, limit, expected):
    generation = start_generation(
        ScriptedEngine(gpt, tokenizer, "A carpet. Yes"), tokenizer, [5], GREEDY, limit, constraint, is_reply=True
    )
    assert (generation.finish(), generation.finish_reason, generation.completion_tokens) == (expected, "length", limit)


def test_typed_words_are_allowed_for_that_constraint_alone(constraint):
    assert constraint.with_words(["zorblat"]).accepts(b"Hi", b" Zorblat ")
    assert not constraint.accepts(b"Hi", b" Zorblat ")


def test_a_continuation_cannot_glue_letters_to_the_prompts_last_word(gpt, tokenizer, constraint):
    def continue_prompt(text):
        return start_generation(
            ScriptedEngine(gpt, tokenizer, text), tokenizer, tokenizer.encode("The dog"), GREEDY, 9, constraint
        )

    assert continue_prompt("s run").finish() == "s run"
    assert bundled().rejected("The dog" + continue_prompt("run").finish()) == []


@given(st.integers(0, 10**6), st.integers(1, 40), st.sampled_from(["", "Zorblat café", "猫 s m re x"]))
def test_random_weights_stay_within_the_vocabulary(engine, tokenizer, constraint, seed, limit, typed_words):
    generation = start_generation(
        engine,
        tokenizer,
        [5],
        Sampling(3, 0, 1, seed, best_of=1),
        limit,
        constraint.with_words(words(typed_words)),
        True,
    )
    for _ in generation:
        assert set(bundled().rejected(generation.text)) <= set(words(typed_words))


PIECES = ["the", "dog", "a", "s", "m", "t", "re", "ex", "clock", "n't", "car", "pe", "'", "-", " ", ".", "2", "nd", "é"]


@given(st.lists(st.sampled_from([*PIECES, "\t", "\xa0", "\u200b", "’"]), min_size=20, max_size=60))
@example(["the", " ", "'", "s", " "])
@example(["dog", "'", " ", "clock", " "])
@example(["ex", "-", "dog", " "])
def test_whatever_the_constraint_accepts_can_be_completed_within_the_vocabulary(constraint, pieces):
    typed_words = {"s", "m", "t", "re", "ex"}
    constraint, text = constraint.with_words(typed_words), b""
    for piece in pieces:
        if constraint.accepts(text, piece.encode()):
            text += piece.encode()
            if constraint.is_complete(text):
                assert set(bundled().rejected(text.decode())) <= typed_words
            else:
                assert any(constraint.accepts(text, bytes([byte])) for byte in range(256))


def test_the_repeat_penalty_counts_once_and_leaves_greedy_decoding_alone():
    logits = np.array([5, 4, 3], dtype=np.float32)
    assert Sampling(repeat_penalty=2).apply_repetition_penalty(logits, [0, 0, 2]).tolist() == [3, 4, 1]
    assert Sampling(repeat_penalty=2).apply_repetition_penalty(logits, []).tolist() == [5, 4, 3]
    assert Sampling(temperature=0).apply_repetition_penalty(logits, [0]).tolist() == [5, 4, 3]


def test_best_of_returns_the_most_probable_sample(engine, tokenizer):
    generation = start_generation(engine, tokenizer, [50, 60, 70], Sampling(1, seed=0, best_of=8), 6, is_reply=True)
    assert "".join(list(generation)[:-1]) == ""
    samples = [hypothesis.tokens for hypothesis in generation.hypotheses]
    assert {len(tokens) for tokens in samples} == {6}
    assert len(set(map(tuple, samples))) == 8
    scores = engine.score_continuations([50, 60, 70], samples)
    assert [hypothesis.log_probability for hypothesis in generation.hypotheses] == pytest.approx(scores, abs=1e-3)
    assert generation.tokens == samples[int(np.argmax(scores))]


def test_an_undesirable_sample_ranks_last(engine, tokenizer):
    arguments = (engine, tokenizer, [50, 60], Sampling(1, seed=0, best_of=8), 6)
    best_text = start_generation(*arguments, is_reply=True).finish()
    assert start_generation(*arguments, is_reply=True).finish() == best_text
    assert start_generation(*arguments, is_reply=True, is_undesirable=best_text.__eq__).finish() != best_text
