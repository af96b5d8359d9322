from collections import Counter
from itertools import islice, pairwise
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from model.chat_format import Dialogue
from model.data.dataloader import DataLoader, DataLoaderState
from model.data.datasets import DialogueDataset, SentenceDataset, TextDataset
from model.data.packing import Example, pack_examples
from model.errors import ModelError
from model.gpt import IGNORE_INDEX
from model.tokenizer import Tokenizer

BYTE_TOKENIZER = Tokenizer.train([], 260)  # one token a byte


def decode_examples(batch):
    """Return each packed example as (input text, target text)."""
    return [
        (
            BYTE_TOKENIZER.decode(tokens[in_document].tolist()),
            BYTE_TOKENIZER.decode(targets[in_document & (targets != IGNORE_INDEX)].tolist()),
        )
        for tokens, targets, document_ids in zip(*batch, strict=True)
        for in_document in (document_ids == document_id for document_id in range(1, int(document_ids.max()) + 1))
    ]


def decode_epoch(dataset, epoch=0):
    examples = [
        example for index in range(len(dataset)) for example in dataset.iter_examples(index, epoch, Random(index))
    ]
    return decode_examples(pack_examples(examples, dataset.window))


def test_windows_follow_stride_and_targets_are_shifted():
    dataset = TextDataset.from_texts(["abcde", "fgh"], BYTE_TOKENIZER, window=4, stride=3)
    assert [decode_examples(batch) for batch in dataset.batches(2)] == [
        [("abcd", "bcde"), ("de<eos>f", "e<eos>fg")],
        [("fgh", "gh<eos>")],
    ]
    assert (len(dataset), dataset.tokens) == (3, 11)
    assert dataset.decode(dataset.encode("xin chào")) == "xin chào"


def test_splits_share_no_token():
    train, val = TextDataset.from_texts(["abcdefghi"], BYTE_TOKENIZER, window=4, stride=1).split(0.3)
    assert (train.decode(train.ids), val.decode(val.ids)) == ("abcdefg", "hi<eos>")


@pytest.mark.parametrize("epoch", range(4))
def test_every_epoch_targets_every_token_once(epoch):
    dataset = TextDataset.from_texts(["abcdefghijklmnopqrstuvw"], BYTE_TOKENIZER, window=5)
    assert sorted("".join(target_text for _, target_text in decode_epoch(dataset, epoch))) == sorted(
        "bcdefghijklmnopqrstuvw<eos>"
    )


def test_empty_text_and_invalid_stride_are_rejected():
    with pytest.raises(ModelError, match="too little text"):
        TextDataset.from_texts([], BYTE_TOKENIZER)
    with pytest.raises(ModelError, match="stride"):
        TextDataset.from_texts(["abc"], BYTE_TOKENIZER, window=2, stride=3)


def test_each_sentence_is_one_example():
    ids = TextDataset.from_texts(["One.", "Two.", "Three."], BYTE_TOKENIZER).ids
    input_texts = [text.removeprefix("<eos>") for text, _ in decode_epoch(SentenceDataset(ids, BYTE_TOKENIZER, 16))]
    assert sorted(input_texts) == ["One.", "Three.", "Two."]


def test_long_dialogue_is_split_between_exchanges():
    dataset = DialogueDataset([("a", "A", "b", "B", "c", "C")], BYTE_TOKENIZER, window=10)
    assert decode_epoch(dataset) == [
        ("<user>a<bot>A<eos><user>b<bot>B", "A<eos>B<eos>"),
        ("<user>b<bot>B<eos><user>c<bot>C", "C<eos>"),
    ]


def test_reply_is_dropped_if_its_prompt_exceeds_window():
    dataset = DialogueDataset([("a" * 20, "A"), ("b", "B" * 20)], BYTE_TOKENIZER, window=8)
    assert decode_epoch(dataset) == [("<user>b<bot>BBBBB", "BBBBBB")]
    with pytest.raises(ModelError, match="No example fits"):
        next(
            DataLoader([(DialogueDataset([("a" * 20, "A")], BYTE_TOKENIZER, 8), 1)], 0).iter_batches(
                1, DataLoaderState()
            )
        )


def test_pretraining_loss_covers_both_speakers_but_not_memory():
    dataset = DialogueDataset([("a", "A")], BYTE_TOKENIZER, 16, False, lambda turns, rng: [Dialogue(turns, memory="m")])
    assert decode_epoch(dataset) == [("<memory>m<user>a<bot>A", "a<bot>A<eos>")]


@given(st.lists(st.text("abc", min_size=2, max_size=13), max_size=30))
def test_packing_preserves_examples(texts):
    packed = decode_examples(pack_examples([Example(BYTE_TOKENIZER.encode(text)) for text in texts], 12))
    assert Counter(packed) == Counter((text[:-1], text[1:]) for text in texts)


@pytest.fixture
def dialogues():
    rng = Random(0)
    return [tuple(f"{n} " + "x" * rng.randint(3, 20) for _ in range(2 * rng.randint(2, 7))) for n in range(300)]


def test_sft_padding_is_below_ten_percent(dialogues):
    batch, _ = next(
        DataLoader([(DialogueDataset(dialogues, BYTE_TOKENIZER, 256), 1)], 0).iter_batches(400, DataLoaderState())
    )
    assert (batch.document_ids == 0).float().mean() < 0.1


def test_loader_resumes_from_any_state(dialogues):
    def build_loader():
        return DataLoader([(DialogueDataset(dialogues[:20], BYTE_TOKENIZER, 128), 1)], seed=3)

    batches = list(islice(build_loader().iter_batches(7, DataLoaderState()), 12))
    assert batches[-1][1].block_index > 1
    for (_, state), (expected, _) in pairwise(batches):
        torch.testing.assert_close(next(build_loader().iter_batches(7, state))[0], expected)


def test_datasets_are_mixed_by_weight():
    major_dataset, minor_dataset = (
        TextDataset.from_texts([text], BYTE_TOKENIZER, window=16) for text in ("a" * 500, "b" * 5000)
    )
    batch, _ = next(DataLoader([(major_dataset, 3), (minor_dataset, 1)], 0).iter_batches(1000, DataLoaderState()))
    a, b = ((batch.targets == BYTE_TOKENIZER.encode(letter)[0]).sum() for letter in "ab")
    assert a / b == pytest.approx(3, rel=0.1)


def test_take_fraction_gives_nested_subsets(dialogues):
    dataset = DialogueDataset(dialogues, BYTE_TOKENIZER, 128)
    tenth, half = (set(dataset.take_fraction(fraction).dialogues) for fraction in (0.1, 0.5))
    assert (len(tenth), len(half)) == (30, 150)
    assert tenth < half
    text = TextDataset.from_texts(["One.", "Two.", "Six.", "Ten."], BYTE_TOKENIZER)
    for subset in (text.take_fraction(0.5), SentenceDataset(text.ids, BYTE_TOKENIZER, 16).take_fraction(0.5)):
        assert text.decode(subset.ids) == "One.<eos>Two.<eos>"
