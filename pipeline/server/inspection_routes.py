"""The page's own routes under /api: model metadata, tokens, attention weights and next-token probabilities."""

import re
from functools import lru_cache

import numpy as np
import torch
from fastapi import APIRouter, Request
from pydantic import Field

from model.inference.sampling import Sampling
from model.tokenizer import Tokenizer
from pipeline.chat.bot import MAX_TURN_CHARS, REPLY_SAMPLING, TEXT_SAMPLING, Bot
from pipeline.server.errors import ApiError
from pipeline.server.openai_routes import JsonObject
from pipeline.server.schemas import RequestBody, parse_body
from pipeline.server.worker import ModelWorker
from vocab import words

TOP_TOKEN_COUNT = 10
ATTENTION_DECIMALS = 5

_WORD_SPAN = re.compile(r"(\w+(?:['’]\w+)*)")


class TextRequest(RequestBody):
    text: str = Field(max_length=MAX_TURN_CHARS)
    as_message: bool = False


class TokenIdsRequest(RequestBody):
    ids: tuple[int, ...] = Field(min_length=1, fail_fast=True)


class AttentionRequest(TokenIdsRequest):
    layer: int = Field(ge=0)
    head: int = Field(ge=0)


class NextTokenRequest(TokenIdsRequest):
    position: int = Field(ge=0)
    temperature: float = Field(ge=0, le=100)


def create_router(bot: Bot, worker: ModelWorker, default_role: str) -> APIRouter:
    router = APIRouter(prefix="/api")
    checkpoint = bot.checkpoint
    config = bot.engine.config
    tokenizer = bot.tokenizer

    @lru_cache(maxsize=1)  # the page sends many requests for the same ids
    def run_forward_pass(ids: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits (tokens, vocabulary) and attention weights (layers, heads, tokens, tokens)."""
        if min(ids) < 0 or max(ids) >= tokenizer.vocab_size:
            raise ApiError(400, f"Token ids must be from 0 to {tokenizer.vocab_size - 1}.", param="ids")
        with torch.inference_mode():
            logits, attention_weights = checkpoint.model.inspect(torch.tensor([ids]))
        return logits[0, :, : tokenizer.vocab_size], attention_weights[:, 0]

    @router.get("/model")
    async def get_model_metadata() -> JsonObject:
        sampling = REPLY_SAMPLING if bot.is_chat_model else TEXT_SAMPLING
        return {
            "name": bot.name,
            "stage": checkpoint.stage,
            "step": checkpoint.step,
            "val_loss": checkpoint.val_loss,
            "params": config.params,
            "layers": config.layers,
            "heads": config.heads,
            "context": config.context,
            "eos": tokenizer.eos,
            "tokenizer_fingerprint": tokenizer.fingerprint,
            "is_chat_model": bot.is_chat_model,
            "has_wordlist": bot.allowed_words is not None,
            "roles": bot.roles,
            "default_role": default_role,
            "temperature": sampling.temperature,
            "max_message_chars": MAX_TURN_CHARS,
            "active_generations": worker.active_count,
        }

    @router.post("/words")
    async def mark_oov_words(request: Request) -> JsonObject:
        """The text as consecutive spans, with a flag on each word that is not in the word list."""
        body = await parse_body(request, TextRequest)
        spans = []
        for text in filter(None, _WORD_SPAN.split(body.text)):
            is_oov = bot.allowed_words is not None and not bot.allowed_words.issuperset(words(text))
            spans.append({"text": text, "is_oov": is_oov})
        return {"spans": spans}

    @router.post("/tokens")
    async def tokenize_text(request: Request) -> JsonObject:
        body = await parse_body(request, TextRequest)
        if body.as_message:
            generation = await worker.run(lambda: bot.reply([body.text], role=default_role))
            ids = list(generation.prompt)
            is_too_long = generation.is_prompt_truncated
        else:
            ids = [tokenizer.eos, *tokenizer.encode(body.text)]
            is_too_long = len(ids) > config.context
        if is_too_long:
            message = f"The text does not fit in this model's context of {config.context} tokens. Shorten it."
            raise ApiError(400, message, code="context_length_exceeded", param="text")
        return {"ids": ids}

    @router.post("/attention")
    async def get_attention_weights(request: Request) -> JsonObject:
        body = await parse_body(request, AttentionRequest)
        if body.layer >= config.layers or body.head >= config.heads:
            raise ApiError(400, f"`layer` must be below {config.layers}, and `head` below {config.heads}.")
        _, attention_weights = await worker.run(lambda: run_forward_pass(body.ids))
        head_weights = attention_weights[body.layer, body.head].double()
        return {
            "tokens": [_describe_token(tokenizer, token_id) for token_id in body.ids],
            "weights": head_weights.round(decimals=ATTENTION_DECIMALS).tolist(),
        }

    @router.post("/next")
    async def predict_next_token(request: Request) -> JsonObject:
        """The distribution after `position`, before top-k, top-p and the word-list constraint, and a sample of it."""
        body = await parse_body(request, NextTokenRequest)
        if body.position >= len(body.ids):
            raise ApiError(400, f"`position` must be below the token count, {len(body.ids)}.", param="position")
        logits, _ = await worker.run(lambda: run_forward_pass(body.ids))
        sampling = Sampling(body.temperature, top_k=0, top_p=1)
        token_ids, probabilities = sampling.compute_probabilities(logits[body.position].numpy())
        top_tokens = [
            _describe_token(tokenizer, int(token_id)) | {"probability": float(probability)}
            for token_id, probability in zip(token_ids[:TOP_TOKEN_COUNT], probabilities, strict=False)
        ]
        return {
            "top_tokens": top_tokens,
            "remaining_probability": float(probabilities[TOP_TOKEN_COUNT:].sum()),
            "sampled_id": int(np.random.default_rng().choice(token_ids, p=probabilities)),
        }

    return router


def _describe_token(tokenizer: Tokenizer, token_id: int) -> JsonObject:
    if token_id in tokenizer.special_ids:
        return {"id": token_id, "text": tokenizer.decode([token_id]), "is_special": True}
    text = tokenizer.token_bytes[token_id].decode("utf-8", "backslashreplace")
    return {"id": token_id, "text": text, "is_special": False}
