"""Evaluates a transformers chat model, as a baseline."""

from collections.abc import Sequence
from importlib.util import find_spec
from inspect import signature
from itertools import batched
from typing import Any

import torch
lazy from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from pipeline.chat.bot import EXPORT_SAMPLING
from pipeline.errors import PipelineError
from pipeline.evaluation.adapters import MAX_REPLY_TOKENS, Reply, Turns, score_with_sliding_window

GENERATION_BATCH_SIZE = 12
DEFAULT_CONTEXT_LENGTH = 2048


class TransformersAdapter:
    """Loads safetensors weights from the hub or a directory, and none of their code. It samples as an export does."""

    is_chat_model = True
    has_memory = False
    has_mask = False

    def __init__(self, name: str, seed: int = 0) -> None:
        if find_spec("transformers") is None:
            raise PipelineError("Scoring another model needs transformers: pip install transformers")
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name, padding_side="left", trust_remote_code=False)
            if not self._tokenizer.chat_template:
                raise PipelineError(f"{name} has no chat template. Give a chat (instruct) model.")
            self._model: Any = AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise PipelineError(f"Cannot load {name}: {cause}\nGive a hub name or a model directory.") from error
        self._seed = seed
        self._eos_ids: list[int] = [self._tokenizer.eos_token_id]
        configured_eos = self._model.generation_config.eos_token_id
        if configured_eos is not None:
            self._eos_ids += configured_eos if isinstance(configured_eos, list) else [configured_eos]
        self._tokenizer.pad_token = self._tokenizer.eos_token
        self._context_length: int = getattr(self._model.config, "max_position_embeddings", DEFAULT_CONTEXT_LENGTH)
        self._cache_parameter = "cache" if "cache" in signature(self._model.forward).parameters else "past_key_values"

    def score_replies(self, turns: Turns, replies: Sequence[str]) -> list[float]:
        continuations = [[*self._encode(reply), self._eos_ids[0]] for reply in replies]
        return self._score(self._encode_prompt(turns), continuations)

    def score_texts(self, texts: Sequence[str]) -> list[float]:
        bos_id = self._tokenizer.bos_token_id
        return self._score([self._eos_ids[0] if bos_id is None else bos_id], [self._encode(text) for text in texts])

    def generate_replies(self, chats: Sequence[Turns], memory: bool = True, mask: bool = True) -> list[Reply]:
        torch.manual_seed(self._seed % 2**64)  # cached labels need the same replies, whatever ran before
        replies = []
        for batch in batched(chats, GENERATION_BATCH_SIZE, strict=False):
            prompts = [self._encode_prompt(turns) for turns in batch]
            inputs = self._tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
            outputs = self._model.generate(
                **inputs,
                max_new_tokens=MAX_REPLY_TOKENS,
                do_sample=True,
                temperature=EXPORT_SAMPLING.temperature,
                top_k=EXPORT_SAMPLING.top_k,
                top_p=EXPORT_SAMPLING.top_p,
                repetition_penalty=1.0,
                eos_token_id=self._eos_ids,
                pad_token_id=self._eos_ids[0],
            )
            for ids in outputs[:, inputs["input_ids"].shape[1] :].tolist():
                text = " ".join(self._tokenizer.decode(ids, skip_special_tokens=True).split())
                replies.append(Reply(text, ids[-1] in self._eos_ids))
        return replies

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _encode_prompt(self, turns: Turns) -> list[int]:
        """The latest exchanges that fit the context together with a reply."""
        messages = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
        ids = self._encode(self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))
        token_budget = max(self._context_length - MAX_REPLY_TOKENS, 1)
        if len(ids) > token_budget and len(turns) > 2:
            return self._encode_prompt(turns[2:])
        return ids[-token_budget:]

    def _score(self, prompt: list[int], continuations: list[list[int]]) -> list[float]:
        return score_with_sliding_window(self._score_continuations, self._context_length, prompt, continuations)

    @torch.inference_mode()
    def _score_continuations(self, prompt: list[int], continuations: list[list[int]]) -> list[float]:
        cache = DynamicCache(config=self._model.config)
        cache_arguments = {self._cache_parameter: cache, "use_cache": True}
        if len(prompt) > 1:  # one prefill serves the whole batch
            self._model(torch.tensor([prompt[:-1]]), **cache_arguments)
            cache.batch_repeat_interleave(len(continuations))
        max_length = max(map(len, continuations))
        # With right padding, no real token attends to a pad token.
        rows = torch.tensor([[prompt[-1], *ids, *[0] * (max_length - len(ids))] for ids in continuations])
        logits = self._model(rows[:, :-1], **cache_arguments).logits
        log_probs = logits.gather(-1, rows[:, 1:, None])[..., 0] - logits.logsumexp(-1)
        return [float(row[: len(ids)].sum()) for row, ids in zip(log_probs, continuations, strict=True)]
