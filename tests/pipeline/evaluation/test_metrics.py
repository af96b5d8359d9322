import math
import re
from importlib.resources import files
from random import Random

import pytest

from pipeline.chat.bot import Bot
from pipeline.errors import PipelineError
from pipeline.evaluation.adapters import NativeAdapter
from pipeline.evaluation.language_modeling import GrammarPair, read_grammar_pairs, score_grammar_pairs, score_reply_bits
from pipeline.evaluation.metrics import compute_bootstrap_ratio, compute_paired_difference, compute_proportion
from pipeline.evaluation.multi_turn import flag_oov_words, flag_redundant_questions, score_multi_turn_chats
from pipeline.evaluation.recall import NameCase, build_name_cases, build_recall_cases, score_name_recall, score_recall
from pipeline.evaluation.response_selection import (
    add_distractors,
    build_item_pool,
    perturb_text,
    score_response_selection,
)
from pipeline.evaluation.text import extract_keywords
from pipeline.starter import iter_starter_responses
from tests.support.evaluation import DIALOGUES, NOUNS, StubAdapter
from vocab import bundled, words


def get_values(metrics):
    return {key: metric and pytest.approx(metric.value) for key, metric in metrics.items()}


@pytest.fixture
def untrained_adapter(untrained_checkpoint, fast_sampling):
    return NativeAdapter(Bot(untrained_checkpoint, "untrained"))


def test_intervals():
    metric = compute_proportion("", [1] * 8 + [0] * 2)
    assert (metric.value, metric.low, metric.high) == pytest.approx((0.8, 0.490, 0.943), abs=1e-3)
    metric = compute_bootstrap_ratio("", [1, 3] * 50, [4, 4] * 50, 0, "share")
    assert (metric.value, metric.low, metric.high) == pytest.approx((0.5, 0.45, 0.55), abs=0.01)
    assert compute_proportion("", []) is None
    assert compute_bootstrap_ratio("", [1, 1], [1, -1], 0, "share") is None


def test_paired_interval_detects_a_gain_that_separate_intervals_hide():
    baseline = compute_proportion("", [1] * 50 + [0] * 50)
    improved = compute_proportion("", [1] * 58 + [0] * 42)
    assert improved.low < baseline.high
    difference = compute_paired_difference(improved, baseline)
    assert (difference.value, difference.low, difference.high) == pytest.approx((0.08, 0.03, 0.135), abs=0.011)
    uncorrelated = compute_proportion("", [0] * 42 + [1] * 58)
    assert compute_paired_difference(uncorrelated, baseline).low < 0
    assert compute_paired_difference(compute_proportion("", [1], is_per_item=False), baseline).low is None


def test_untrained_model_selects_responses_at_chance(untrained_adapter):
    rng = Random(0)
    dialogues = [tuple(" ".join(rng.sample(NOUNS, 6)) + "." for _ in range(2)) for _ in range(150)]
    metrics = score_response_selection(untrained_adapter, dialogues, short=False)
    for key in ("reply_choice", "reply_choice_equal_overlap", "staying_on_topic"):
        assert metrics[key].value == pytest.approx(metrics[key].chance, abs=0.08)
    assert metrics["margin_kept_under_noise"] is None


def test_untrained_model_recalls_nothing(untrained_adapter):
    metrics = score_recall(untrained_adapter, short=False) | score_name_recall(untrained_adapter, short=False)
    assert len(metrics) == 9
    assert {key: metric.value for key, metric in metrics.items() if metric.value > metric.chance} == {}


def test_untrained_model_rarely_stops_and_leaves_the_word_list(untrained_adapter):
    metrics = score_multi_turn_chats(untrained_adapter, bundled(), short=False)
    assert metrics["ends_by_itself"].value < 0.5
    assert metrics["off_list_mask_off"].value > 0.5


def test_untrained_model_has_uniform_bits_and_chance_grammar(untrained_adapter):
    tokenizer = untrained_adapter.bot.tokenizer
    token_count = sum(len(tokenizer.encode(reply)) + 1 for _, reply in DIALOGUES)
    uniform_bits = token_count * math.log2(tokenizer.vocab_size) / sum(len(reply) for _, reply in DIALOGUES)
    assert score_reply_bits(untrained_adapter, DIALOGUES).value == pytest.approx(uniform_bits, rel=0.1)
    rng = Random(0)
    noun_pairs = [rng.sample(NOUNS, 2) for _ in range(200)]
    pairs = [GrammarPair(f"The {first} is a {second}.", f"The {second} is a {first}.") for first, second in noun_pairs]
    assert score_grammar_pairs(untrained_adapter, pairs).value == pytest.approx(0.5, abs=0.1)


def test_model_that_ignores_the_context_scores_chance():
    values = get_values(score_response_selection(StubAdapter(lambda turns, reply: -len(reply)), DIALOGUES, short=False))
    assert (values["reply_choice"], values["staying_on_topic"], values["margin_kept_under_noise"]) == (0.1, 0.1, None)


def test_keyword_matching_wins_response_selection_except_at_equal_overlap():
    matcher = StubAdapter(lambda turns, reply: len(extract_keywords(" ".join(turns)) & extract_keywords(reply)))
    metrics = score_response_selection(matcher, DIALOGUES, short=False)
    assert metrics["reply_choice"].value > 0.95
    assert 0.7 < metrics["margin_kept_under_noise"].value < 1
    unrelated = [("Go on.", reply) for _, reply in DIALOGUES[:20]]
    metrics = score_response_selection(matcher, unrelated + DIALOGUES[20:], short=False)
    assert metrics["reply_choice"].value > 0.5
    assert metrics["reply_choice_equal_overlap"].value == pytest.approx(0.1)


def test_pool_excludes_proper_nouns_rare_words_and_short_replies(monkeypatch):
    common_word_count = len({word for turns in DIALOGUES for turn in turns for word in words(turn)})
    monkeypatch.setattr("pipeline.evaluation.response_selection.COMMON_WORD_COUNT", common_word_count)
    ineligible = [
        ("Tell me about Night.", DIALOGUES[0][1] + "."),
        ("Tell me.", "I often think of quokkas at night."),
        ("Me.", "I think."),
    ]
    assert {item.reply for item in build_item_pool(DIALOGUES + ineligible)} == {reply for _, reply in DIALOGUES}


def test_distractors_come_from_other_dialogues():
    dialogues = [DIALOGUES[index] + DIALOGUES[index + 20] for index in range(20)]
    items = add_distractors(build_item_pool(dialogues), 300)
    assert len(items) == 40
    assert all(len(set(item.distractors) - set(dialogues[item.dialogue_index])) == 9 for item in items)


def test_perturbed_text_has_lower_case_full_width_punctuation_and_typos():
    text = perturb_text("Really? Great, thanks! " * 30, Random(0))
    assert "really？great，thanks！" in text
    assert 0 < len(bundled().rejected(text)) < 20


def test_recall_requires_the_fact_without_its_distractor():
    def score_echo(turn_slice):
        adapter = StubAdapter(respond=lambda turns, memory: " ".join(turns[turn_slice]) if memory else "No.")
        return get_values(score_recall(adapter, short=False))

    values = score_echo(slice(1))
    assert (values["recall"], values["recall_after_8"], values["recall_memory_off"]) == (0.5, 0.5, 0)
    assert score_echo(slice(0, 3, 2))["recall"] == 0


def test_only_the_fact_contains_the_answer():
    for case in build_recall_cases(6):
        chat = case.build_chat(8)
        fact_index = 2 * case.fact_exchange_index
        assert [index for index, turn in enumerate(chat) if case.is_correct(turn)] == [fact_index]
        assert len(chat[fact_index + 2 : -1]) == 2 * 8


def test_name_cases_vary_names_wordings_and_distances():
    cases = build_name_cases()
    assert len({case.name for case in cases}) >= 40
    assert {"Oksana", "José", "Li", "Will", "Rose"} <= {case.name for case in cases}
    assert {len(case.script) - 2 for case in cases} == {0, 1, 2, 3, 4}
    assert len({case.script[0].replace(case.name, "") for case in cases}) >= 5
    assert not [turn for case in cases for turn in case.script[1:] if case.is_correct(turn)]


def test_name_recall_requires_the_exact_name_as_the_users():
    names = {case.script[0]: case.name for case in build_name_cases()}
    for template, expected in (("Your name is {}.", 1), ("I'm {}.", 0), ("Will you say it? I like a rose.", 0)):
        adapter = StubAdapter(respond=lambda turns, _, template=template: template.format(names[turns[0]]))
        assert score_name_recall(adapter, short=False)["name_recall"].value == expected
    assert not NameCase("Li", ()).is_correct("You are Lisa.")


def test_redundant_questions():
    replies = ["What is your name?", "Really? Do you like tea?", "Really?", "Nice. Do you like tea too?", "Your job?"]
    flags = flag_redundant_questions(replies, [[], ["your name"], [], [], ["your job"]])
    assert flags == [False, False, False, True, True]


def test_word_typed_by_the_user_is_not_oov():
    chat = ("Hi.", "A quokka.", "A quokka?", "A quokka.")
    assert flag_oov_words([chat], bundled()) == [False, True, False, False]


def test_constant_reply_fails_the_multi_turn_metrics():
    adapter = StubAdapter(respond=lambda turns, mask: "Is that very true?" if mask else "A quokka.")
    assert get_values(score_multi_turn_chats(adapter, bundled(), short=False)) == {
        "needless_questions": 11 / 12,
        "question_rate": 1,
        "ends_by_itself": 1,
        "off_list_mask_off": 0.5,
        "distinct_replies": 1 / 96,
    }


def test_bits_are_divided_by_utf8_bytes():
    adapter = StubAdapter(lambda turns, reply: -6 * math.log(2))
    assert score_reply_bits(adapter, [("a", "猫")]).value == pytest.approx(2)


def test_blimp_and_zorro_files_are_read(tmp_path):
    (tmp_path / "blimp.jsonl").write_text('{"sentence_good": "It is.", "sentence_bad": "It are."}\n', "utf-8")
    (tmp_path / "zorro.TXT").write_bytes(b"\xef\xbb\xbfmay me go ?\r\nmay i go ?\r\n\r\n")
    pairs = read_grammar_pairs(tmp_path)
    assert pairs == [("It is.", "It are."), ("May I go?", "May me go?")]
    assert score_grammar_pairs(StubAdapter(lambda _, text: -len(text)), pairs).value == 1
    (tmp_path / "odd.txt").write_text("one line\n", "utf-8")
    with pytest.raises(PipelineError, match=r"odd\.txt is not"):
        read_grammar_pairs(tmp_path)


def test_oversized_and_deeply_nested_pair_files_are_rejected(tmp_path):
    path = tmp_path / "pairs.jsonl"
    path.write_text("[" * 100_000, "utf-8")
    with pytest.raises(PipelineError, match="is not a UTF-8 file of grammar pairs"):
        read_grammar_pairs(path)
    with path.open("wb") as file:
        file.truncate(201 * 10**6)
    with pytest.raises(PipelineError, match="larger than 200 MB"):
        read_grammar_pairs(path)


def collect_six_grams(texts):
    lines = [line for text in texts for line in text.splitlines() if not line.startswith("#")]
    # A slot matches a slot, whatever its name.
    word_lists = [words(part) for line in lines for part in re.sub(r"\{[^}]*\}", "slot", line).split('"')]
    return {" ".join(values[index : index + 6]) for values in word_lists for index in range(len(values) - 5)}


def test_cases_share_no_six_gram_with_a_starter_template():
    case_files = [path for path in (files("pipeline.evaluation") / "cases").iterdir() if path.name.endswith(".toml")]
    # The [subjects] table holds patterns for the model's questions, which the model never reads.
    case_ngrams = collect_six_grams(path.read_text("utf-8").partition("[subjects]")[0] for path in case_files)
    template_ngrams = collect_six_grams(response.content for response in iter_starter_responses("templates"))
    assert case_ngrams
    assert template_ngrams
    assert not case_ngrams & template_ngrams
