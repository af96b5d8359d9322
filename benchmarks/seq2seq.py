"""The usual tutorial chatbot: an encoder-decoder `nn.Transformer`, as the baseline of `korean_chat`."""

import math
import random
import time
from collections.abc import Iterator, Sequence

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor, nn

LAYER_COUNT = 2
HIDDEN_SIZE = 256
HEAD_COUNT = 8
INTERMEDIATE_SIZE = 512
DROPOUT = 0.1
VOCAB_SIZE = 8000
MAX_LENGTH = 40
BATCH_SIZE = 64
WARMUP_FRACTION = 0.1  # of the time; the learning rate then falls linearly to zero
PAD_ID, BOS_ID, EOS_ID = 0, 1, 2


class Network(nn.Module):
    positions: Tensor

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.source = nn.Embedding(vocab_size, HIDDEN_SIZE)
        self.target = nn.Embedding(vocab_size, HIDDEN_SIZE)
        for embedding in (
            self.source,
            self.target,
        ):  # at the default scale, they would dominate the positional encoding
            nn.init.normal_(embedding.weight, std=HIDDEN_SIZE**-0.5)
        self.transformer = nn.Transformer(
            HIDDEN_SIZE, HEAD_COUNT, LAYER_COUNT, LAYER_COUNT, INTERMEDIATE_SIZE, DROPOUT, batch_first=True
        )
        self.transformer.encoder.use_nested_tensor = False
        self.dropout = nn.Dropout(DROPOUT)
        self.head = nn.Linear(HIDDEN_SIZE, vocab_size)
        angles = torch.arange(MAX_LENGTH)[:, None] / 10_000 ** (torch.arange(0, HIDDEN_SIZE, 2) / HIDDEN_SIZE)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1))

    def _embed(self, embedding: nn.Embedding, tokens: Tensor) -> Tensor:
        embedded: Tensor = self.dropout(embedding(tokens) * math.sqrt(HIDDEN_SIZE) + self.positions[: tokens.shape[1]])
        return embedded

    def forward(self, questions: Tensor, answers: Tensor) -> Tensor:
        """The decoder's states, (batch, length, width). The caller applies `head` only where it needs logits."""
        states: Tensor = self.transformer(
            self._embed(self.source, questions),
            self._embed(self.target, answers),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(answers.shape[1]),
            src_key_padding_mask=questions == PAD_ID,
            memory_key_padding_mask=questions == PAD_ID,
        )
        return states


def _pad_rows(rows: Sequence[Tensor]) -> Tensor:
    """A batch as long as its longest row, not as long as MAX_LENGTH."""
    return nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=PAD_ID)


def _iter_batches(pairs: list[tuple[Tensor, Tensor]], rng: random.Random) -> Iterator[tuple[Tensor, Tensor]]:
    while True:
        rng.shuffle(pairs)
        for start in range(0, len(pairs), BATCH_SIZE):
            questions, answers = zip(*pairs[start : start + BATCH_SIZE], strict=True)
            yield _pad_rows(questions), _pad_rows(answers)


class Seq2Seq:
    """A tokenizer trained on questions and answers, and an untrained network for it."""

    def __init__(self, pairs: Sequence[tuple[str, str]], seed: int) -> None:
        self.tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
        self.tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        self.tokenizer.decoder = decoders.Metaspace()
        special_tokens = ["<pad>", "<s>", "</s>", "<unk>"]
        trainer = trainers.BpeTrainer(vocab_size=VOCAB_SIZE, special_tokens=special_tokens, show_progress=False)
        self.tokenizer.train_from_iterator((text for pair in pairs for text in pair), trainer)
        torch.manual_seed(seed)
        self.network = Network(self.tokenizer.get_vocab_size())
        self.batches = _iter_batches([(self._encode(q), self._encode(a)) for q, a in pairs], random.Random(seed))

    def _encode(self, text: str) -> Tensor:
        return torch.tensor([BOS_ID, *self.tokenizer.encode(text).ids[: MAX_LENGTH - 2], EOS_ID])

    def train(self, seconds: float, learning_rate: float) -> list[float]:
        """Train for `seconds`. Returns the loss of each step."""
        optimizer = torch.optim.Adam(self.network.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True)
        self.network.train()
        losses: list[float] = []
        start_time = time.perf_counter()
        while (progress := (time.perf_counter() - start_time) / seconds) < 1:
            optimizer.param_groups[0]["lr"] = learning_rate * min(
                progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION)
            )
            questions, answers = next(self.batches)
            is_target = answers[:, 1:] != PAD_ID
            logits = self.network.head(self.network(questions, answers[:, :-1])[is_target])
            loss = nn.functional.cross_entropy(logits, answers[:, 1:][is_target])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            optimizer.step()
            losses.append(loss.item())
        return losses

    @torch.no_grad()
    def generate_replies(self, questions: Sequence[str]) -> Iterator[str]:
        """Greedy decoding."""
        self.network.eval()
        for start in range(0, len(questions), BATCH_SIZE):
            source = _pad_rows([self._encode(question) for question in questions[start : start + BATCH_SIZE]])
            answers = torch.full((len(source), 1), BOS_ID)
            while answers.shape[1] < MAX_LENGTH and (answers[:, -1] != EOS_ID).any():
                next_tokens = self.network.head(self.network(source, answers)[:, -1]).argmax(-1)
                answers = torch.cat(
                    [answers, next_tokens.masked_fill(answers[:, -1] == EOS_ID, EOS_ID)[:, None]], dim=1
                )
            yield from self.tokenizer.decode_batch(answers.tolist())
