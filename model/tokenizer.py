"""Text to token ids and back: a byte-level BPE of our own, or an existing tokenizer with our special tokens added."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from model.errors import ModelError

EOS = "<eos>"
SPECIAL_TOKENS = (EOS, "<user>", "<bot>", "<memory>")
MIN_VOCAB_SIZE = 256 + len(SPECIAL_TOKENS)

# Qwen2's pre-tokenizer pattern, which llama.cpp supports by name.
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# A byte-level vocabulary writes printable bytes as themselves, and the others as the characters from U+0100 on.
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_BY_CHARACTER = {chr(byte): byte for byte in _PRINTABLE_BYTES} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE_BYTES)))
}

# In text whose only whitespace is U+0020, no match of `SPLIT_PATTERN` crosses the end of one of these words.
_WORD_PATTERN = re.compile(r" *[^ ]+| +")
MAX_CACHED_WORDS = 200_000
MAX_CACHED_WORD_LENGTH = 40


def _build_pre_tokenizer() -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(SPLIT_PATTERN), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


class _WordCache(dict[str, list[int]]):
    """Token ids by word. A lookup is about twenty times faster than a call of the tokenizers library."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self._backend = backend

    def __missing__(self, word: str) -> list[int]:
        ids: list[int] = self._backend.encode(word, add_special_tokens=False).ids
        if len(self) >= MAX_CACHED_WORDS:
            self.clear()
        if len(word) <= MAX_CACHED_WORD_LENGTH:
            self[word] = ids
        return ids


class Tokenizer:
    """Built from the text of a `tokenizer.json`. Text never encodes to a special token, not even a literal `<bot>`."""

    def __init__(self, definition: str) -> None:
        try:
            backend = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise ValueError(error) from error
        backend.add_special_tokens(list(SPECIAL_TOKENS))
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        self._backend = backend
        ids: dict[str, int] = backend.get_vocab()
        self.eos = ids[EOS]
        self.user = ids["<user>"]
        self.bot = ids["<bot>"]
        self.memory = ids["<memory>"]
        self.vocab_size = max(ids.values()) + 1
        self.special_ids = frozenset(
            token_id for token_id, token in backend.get_added_tokens_decoder().items() if token.special
        )

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int = 5000) -> Tokenizer:
        """Train a BPE of `vocab_size` tokens, or fewer if `texts` has too few repeated pairs."""
        if vocab_size < MIN_VOCAB_SIZE:
            raise ModelError(f"`vocab_size` must be at least {MIN_VOCAB_SIZE}, for the bytes and special tokens.")
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer = _build_pre_tokenizer()
        backend.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=vocab_size,
            min_frequency=2,
            special_tokens=list(SPECIAL_TOKENS),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        backend.train_from_iterator(texts, trainer)
        return cls(backend.to_str())

    @classmethod
    def load(cls, source: str | Path) -> Tokenizer:
        """Read a `tokenizer.json`, a directory that holds one, or a tokenizer by its Hugging Face hub name."""
        path = Path(source).expanduser()
        try:
            if path.exists() or path.suffix == ".json":
                return cls((path / "tokenizer.json" if path.is_dir() else path).read_text(encoding="utf-8-sig"))
            return cls(tokenizers.Tokenizer.from_pretrained(str(source)).to_str())
        except Exception as error:  # the tokenizers library raises hub errors as plain Exception
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(
                f"Cannot load the tokenizer {source}: {cause}\n"
                "Give the path of a tokenizer.json, or a hub name such as openai-community/gpt2."
            ) from error

    def dumps(self) -> str:
        """Return the text of `tokenizer.json`."""
        return str(self._backend.to_str())

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 hash of the vocabulary."""
        return hashlib.sha256(repr(sorted(self._backend.get_vocab().items())).encode("unicode_escape")).hexdigest()

    @cached_property
    def _word_cache(self) -> _WordCache | None:
        """None unless encoding word by word is exact, which it may not be for an external tokenizer."""
        reference = tokenizers.Tokenizer(models.BPE())
        reference.pre_tokenizer = _build_pre_tokenizer()
        definition = json.loads(self.dumps())
        is_exact = (
            definition["pre_tokenizer"] == json.loads(reference.to_str())["pre_tokenizer"]
            and definition["normalizer"] is None
            and all(token["special"] for token in definition["added_tokens"])
        )
        return _WordCache(self._backend) if is_exact else None

    def encode(self, text: str) -> list[int]:
        if self._word_cache is not None and text.isprintable():
            return list(chain.from_iterable(map(self._word_cache.__getitem__, _WORD_PATTERN.findall(text))))
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, with special tokens spelled out."""
        return str(self._backend.decode(list(ids), skip_special_tokens=False))

    @cached_property
    def token_bytes(self) -> tuple[bytes, ...]:
        """The UTF-8 bytes that each id adds to a text: part of a character for some, and none for special tokens."""
        is_byte_level = isinstance(self._backend.decoder, decoders.ByteLevel)
        prefix_ids = self.encode("a")

        def get_bytes(token_id: int) -> bytes:
            token = self._backend.id_to_token(token_id)
            if token is None or token_id in self.special_ids:
                return b""
            if is_byte_level and set(token) <= _BYTE_BY_CHARACTER.keys():
                return bytes(_BYTE_BY_CHARACTER[char] for char in token)
            if byte_token := re.fullmatch(r"<0x([0-9A-F]{2})>", token):
                return bytes.fromhex(byte_token[1])
            return self.decode([*prefix_ids, token_id]).removeprefix(self.decode(prefix_ids)).encode("utf-8")

        return tuple(map(get_bytes, range(self.vocab_size)))
