"""Request bodies of the OpenAI-compatible routes, and the parsing of any request body."""

from typing import Annotated, Any, Literal

from fastapi import Request
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from model.inference.sampling import MAX_BEST_OF, Sampling
from pipeline.server.errors import ApiError

MAX_BODY_BYTES = 256 * 1024
MAX_STOP_SEQUENCES = 16
DEFAULT_TOKEN_LIMIT = -1  # llama.cpp's and Ollama's value for "not set"

# OpenAI fields that this server cannot honour, each with the values that request nothing of it.
_NEUTRAL_VALUES: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "echo": (False,),
    "suffix": ("",),
    "logprobs": (False,),
    "logit_bias": ({},),
    "tool_choice": ("auto", "none"),
    "function_call": ("auto", "none"),
    "response_format": ({"type": "text"},),
}


def _join_content_parts(content: Any) -> Any:
    if content is None:  # an assistant message with only tool calls
        return ""
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("this model reads text parts only")
    return " ".join(part["text"] for part in content)


def _wrap_stop_sequence(stop: Any) -> Any:
    if not stop:
        return []
    return [stop] if isinstance(stop, str) else stop


def _unwrap_single_prompt(prompt: Any) -> Any:
    return prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt


def _validate_token_limit(limit: int | None) -> int | None:
    if limit is None or limit == DEFAULT_TOKEN_LIMIT:
        return None
    if limit < 1:
        raise ValueError(f"it must be 1 or more, or {DEFAULT_TOKEN_LIMIT} for the default")
    return limit


type TokenLimit = Annotated[int | None, AfterValidator(_validate_token_limit)]
type StopSequence = Annotated[str, Field(min_length=1, max_length=100)]


class RequestBody(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Message(RequestBody):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[str, BeforeValidator(_join_content_parts)] = ""


class StreamOptions(RequestBody):
    include_usage: bool | None = None


class CompletionParams(RequestBody):
    """The fields of both completion routes. `model`, `tools` and unknown fields are ignored."""

    max_tokens: TokenLimit = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=0)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    best_of: int | None = Field(None, ge=1, le=MAX_BEST_OF)
    seed: int | None = None
    stop: Annotated[list[StopSequence], BeforeValidator(_wrap_stop_sequence)] = Field([], max_length=MAX_STOP_SEQUENCES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    return_token_ids: bool = False

    @model_validator(mode="before")
    @classmethod
    def _reject_unsupported_fields(cls, fields: Any) -> Any:
        for name, neutral_values in _NEUTRAL_VALUES.items():
            if isinstance(fields, dict) and fields.get(name) not in (None, *neutral_values):
                message = f"This server does not support this value of `{name}`. Omit the field."
                raise ApiError(400, message, code="unsupported_value", param=name)
        return fields

    def build_sampling(self, defaults: Sampling) -> Sampling:
        penalty = (self.presence_penalty or 0) + (self.frequency_penalty or 0)
        return defaults.with_overrides(
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            seed=self.seed,
            best_of=self.best_of,
            repeat_penalty=penalty or None,
        )


class ChatCompletionRequest(CompletionParams):
    messages: list[Message] = Field(min_length=1, fail_fast=True)
    max_completion_tokens: TokenLimit = None
    role: str | None = Field(None, max_length=100)

    def select_messages(self) -> list[dict[str, str]]:
        """The messages without tool calls, tool results, and assistant messages after the user's last."""
        user_indices = [index for index, message in enumerate(self.messages) if message.role == "user"]
        last_user_index = max(user_indices, default=-1)
        selected_messages = []
        for index, message in enumerate(self.messages):
            if message.role in ("tool", "function"):
                continue
            if message.role == "assistant" and (index > last_user_index or not message.content):
                continue
            selected_messages.append(message.model_dump())
        return selected_messages


class TextCompletionRequest(CompletionParams):
    prompt: Annotated[str, BeforeValidator(_unwrap_single_prompt)]
    best_of: int | None = Field(None, ge=1, le=1)  # only chat replies are ranked


async def parse_body[T: RequestBody](request: Request, schema: type[T]) -> T:
    _check_body_size(int(request.headers.get("content-length", 0)))
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise ApiError(415, "Send JSON, with the header `Content-Type: application/json`.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_body_size(len(body))
    try:
        return schema.model_validate_json(body)
    except ValidationError as error:
        first_error = error.errors()[0]
        param = ".".join(map(str, first_error["loc"])) or None
        raise ApiError(400, f"{param or 'Request body'}: {first_error['msg']}.", param=param) from error


def _check_body_size(byte_count: int) -> None:
    if byte_count > MAX_BODY_BYTES:
        raise ApiError(413, f"The request body exceeds {MAX_BODY_BYTES:,} bytes.", code="request_too_large")
