"""The OpenAI-compatible routes under /v1."""

import json
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from model.inference.generation import Generation
from pipeline.chat.bot import MAX_REPLY_TOKENS, MAX_TEXT_TOKENS, REPLY_SAMPLING, TEXT_SAMPLING, Bot
from pipeline.server.errors import ApiError
from pipeline.server.schemas import ChatCompletionRequest, CompletionParams, TextCompletionRequest, parse_body
from pipeline.server.stop_sequences import StopSequenceFilter
from pipeline.server.worker import ModelWorker

type JsonObject = dict[str, Any]

MAX_COMPLETION_TOKENS = 32_768  # for /completions; a chat reply is limited to the context length


def create_router(bot: Bot, worker: ModelWorker, default_role: str) -> APIRouter:
    router = APIRouter(prefix="/v1")
    model_object = {"id": bot.name, "object": "model", "created": int(time.time()), "owned_by": "plainchat"}

    @router.get("/models")
    async def list_models() -> JsonObject:
        return {"object": "list", "data": [model_object]}

    @router.get("/models/{name}")
    async def get_model(name: str) -> JsonObject:
        if name != bot.name:
            raise ApiError(404, f"This server has only the model {bot.name}.", code="model_not_found", param="model")
        return model_object

    @router.post("/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        params = await parse_body(request, ChatCompletionRequest)
        messages = params.select_messages()
        sampling = params.build_sampling(REPLY_SAMPLING)
        requested_tokens = params.max_completion_tokens or params.max_tokens or MAX_REPLY_TOKENS
        max_tokens = min(requested_tokens, bot.engine.config.context)
        role = params.role or default_role
        generation = await worker.run(lambda: bot.respond(messages, sampling, max_tokens, role=role))
        return await _Completion(bot.name, params, generation, generation).create_response(worker, request)

    @router.post("/completions")
    async def create_text_completion(request: Request) -> Response:
        params = await parse_body(request, TextCompletionRequest)
        sampling = params.build_sampling(TEXT_SAMPLING)
        max_tokens = min(params.max_tokens or MAX_TEXT_TOKENS, MAX_COMPLETION_TOKENS)
        generation = await worker.run(lambda: bot.complete(params.prompt, sampling, max_tokens))
        chunks = _strip_leading_space(generation) if params.prompt.endswith(" ") else generation
        return await _Completion(bot.name, params, generation, chunks).create_response(worker, request)

    return router


def _strip_leading_space(chunks: Iterator[str]) -> Iterator[str]:
    """`Bot.complete` removes a prompt's trailing space, so the model generates it again."""
    for chunk in chunks:
        yield chunk.removeprefix(" ")
        if chunk:
            yield from chunks


class _Completion:
    """Formats one generation as an OpenAI response, whole or as server-sent events. `chunks` is its text."""

    def __init__(
        self, model_name: str, params: CompletionParams, generation: Generation, chunks: Iterable[str]
    ) -> None:
        self._params = params
        self._generation = generation
        self._stop_filter = StopSequenceFilter(chunks, params.stop)
        self._is_chat = isinstance(params, ChatCompletionRequest)
        if self._is_chat:
            id_prefix = "chatcmpl"
            object_type = "chat.completion.chunk" if params.stream else "chat.completion"
        else:
            id_prefix = "cmpl"
            object_type = "text_completion"
        self._common_fields = {
            "id": f"{id_prefix}-{uuid.uuid4().hex}",
            "object": object_type,
            "created": int(time.time()),
            "model": model_name,
        }

    async def create_response(self, worker: ModelWorker, request: Request) -> Response:
        chunks = worker.stream_text(iter(self._stop_filter), len(self._generation.hypotheses), request)
        if self._params.stream:
            return StreamingResponse(self._stream_events(chunks), media_type="text/event-stream")
        text = "".join([chunk async for chunk in chunks])
        content = {"message": {"role": "assistant", "content": text}} if self._is_chat else {"text": text}
        payload = self._build_payload(content | self._build_finish_fields())
        return JSONResponse(payload | {"usage": self._build_usage()})

    async def _stream_events(self, chunks: AsyncGenerator[str]) -> AsyncIterator[str]:
        if self._is_chat:
            yield _format_event(self._build_payload({"delta": {"role": "assistant", "content": ""}}))
        async with aclosing(chunks):
            async for chunk in chunks:
                content: JsonObject = {"delta": {"content": chunk}} if self._is_chat else {"text": chunk}
                yield _format_event(self._build_payload(content))
        empty_content: JsonObject = {"delta": {}} if self._is_chat else {"text": ""}
        yield _format_event(self._build_payload(empty_content | self._build_finish_fields()))
        if self._params.stream_options and self._params.stream_options.include_usage:
            yield _format_event(self._common_fields | {"choices": [], "usage": self._build_usage()})
        yield "data: [DONE]\n\n"

    def _build_payload(self, choice_fields: JsonObject) -> JsonObject:
        choice = {"index": 0, "logprobs": None, "finish_reason": None} | choice_fields
        return self._common_fields | {"choices": [choice]}

    def _build_finish_fields(self) -> JsonObject:
        generation = self._generation
        fields: JsonObject = {"finish_reason": "stop" if self._stop_filter.has_stopped else generation.finish_reason}
        if generation.is_prompt_truncated:
            fields["prompt_truncated"] = True
        if self._params.return_token_ids:
            fields["prompt_token_ids"] = generation.prompt
            fields["token_ids"] = generation.tokens
        return fields

    def _build_usage(self) -> dict[str, int]:
        generation = self._generation
        return {
            "prompt_tokens": generation.prompt_tokens,
            "completion_tokens": generation.completion_tokens,
            "total_tokens": generation.prompt_tokens + generation.completion_tokens,
        }


def _format_event(payload: JsonObject) -> str:
    return f"data: {json.dumps(payload)}\n\n"
