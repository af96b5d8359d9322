"""Cached and paged results equal those computed directly."""

import numpy as np
import pytest
import tokenizers

from model.data.datasets import encode_texts
from model.tokenizer import Tokenizer
from pipeline.corpus import diversity
from pipeline.corpus.importer import import_files, remove_import
from pipeline.corpus.vocabulary import approve
from pipeline.store import splits, statistics
from pipeline.store.connection import open_read_only
from pipeline.summary import status
from pipeline.training.token_cache import TokenCache, encode_sentences

SENTENCES = ["It's 12 o'clock - isn't it?", '"No," I said. <eos>', "Café 中文 ... (yes)", "I", "It is here."] * 3


def build_cross_word_tokenizer():
    """One whose tokens run across spaces."""
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.train_from_iterator(SENTENCES, tokenizers.trainers.BpeTrainer(vocab_size=120, show_progress=False))
    assert any(" " in token.strip() for token in inner.get_vocab())
    return Tokenizer(inner.to_str())


@pytest.mark.parametrize("build_tokenizer", [lambda: Tokenizer.train(SENTENCES, 300), build_cross_word_tokenizer])
def test_cached_sentence_encoding_matches_tokenizer(build_tokenizer):
    tokenizer = build_tokenizer()
    assert b"".join(encode_sentences(tokenizer, SENTENCES)) == next(encode_texts(tokenizer, SENTENCES)).tobytes()


def test_only_first_batch_is_encoded_without_cache(monkeypatch):
    tokenizer, sentences = Tokenizer.train(SENTENCES, 300), []
    expected, encode = next(encode_texts(tokenizer, SENTENCES)).tobytes(), tokenizer.encode_batch
    monkeypatch.setattr("pipeline.training.token_cache.SENTENCE_BATCH_SIZE", 2)
    monkeypatch.setattr(tokenizer, "encode_batch", lambda texts: sentences.extend(texts) or encode(texts))
    assert b"".join(encode_sentences(tokenizer, SENTENCES)) == expected
    assert sentences == SENTENCES[:2]


def test_truncated_cache_files_are_rebuilt(workspace, receive):
    receive("It is {weekday}.\nI can come on {weekday}.\nSee you on {weekday}.", "sentences")
    cache = TokenCache(workspace, splits.summarize_corpus(workspace))
    expected = np.array(cache.get_token_ids(cache.get_tokenizer(300), "sentences", "train"))
    for path in list(cache.directory.iterdir()):
        for size in (0, 101, 102):
            path.write_bytes(path.read_bytes()[:size])
            assert np.array_equal(cache.get_token_ids(cache.get_tokenizer(300), "sentences", "train"), expected)


def test_limit_returns_first_sentences_across_pages(workspace, receive):
    receive("I like {food}.\nMy {pet} is here.", "sentences")
    sentences = list(splits.iter_sentences(workspace, "train"))
    assert len(sentences) == splits.summarize_corpus(workspace).text_counts["sentences", "train"] > 23
    for limit in (0, 3, 23, 1000):
        assert list(splits.iter_sentences(workspace, "train", limit)) == sentences[:limit]


def test_diversity_is_recomputed_only_after_change(workspace, jsonl, monkeypatch):
    calls, count = [], diversity._compute_metrics
    monkeypatch.setattr(diversity, "_compute_metrics", lambda db: calls.append(db) or count(db))
    first = jsonl("a.jsonl", ["Hello.", "Good day."])
    import_files(workspace, first)
    before = status(workspace).variety
    assert (status(workspace).variety, len(calls)) == (before, 1)

    (workspace.root / "variety.json").write_text('{"', encoding="utf-8")
    assert status(workspace).variety == before
    approve(workspace, ["zorb"])
    assert status(workspace).variety.list_used < before.list_used
    remove_import(workspace, [first])
    import_files(workspace, jsonl("a.jsonl", ["Hello.", "Good day to you."]))
    assert status(workspace).variety.distinct_word_pairs == 3


def test_item_counts_match_status(workspace, receive, tmp_path):
    receive("Hello.\nHi.\n\nHello.\nHi.\n\nMy name is Zorbo.\nGood.\n\nA zorb.\nNo.")
    receive("I like {food}.\nI like {zorb}.", "sentences")
    (tmp_path / "cut.txt").write_text("It is a long day.\nA zorb is here.\n", encoding="utf-8")
    (tmp_path / "free.txt").write_text("A blip is here.\n", encoding="utf-8")
    import_files(workspace, tmp_path / "cut.txt", kind="text")
    import_files(workspace, tmp_path / "free.txt", filtered=False, kind="text")
    summary = status(workspace)
    assert summary.kept["passages"] == {"cut": 1, "unfiltered": 1}
    with open_read_only(workspace) as db:
        assert (
            statistics.count_items(db) == (summary.dialogues_kept + summary.templates + summary.passages, 3) == (5, 3)
        )
