"""The HTTP client. Whatever the server does, the result of a request is a `Completion` or a `Failure`."""

import asyncio
import json
import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any

import httpx2
import openai
from pydantic import BaseModel, Field, ValidationError

from pipeline.errors import PipelineError
from pipeline.generation.endpoint import Endpoint
from pipeline.generation.pricing import USD_PER_CURRENCY_UNIT
from pipeline.generation.request_builder import Request
from pipeline.store.ledger import NANODOLLARS_PER_USD

PLACEHOLDER_API_KEY = "none"  # with no key, the openai library would send OPENAI_API_KEY
UNBILLED_SERVER_ERRORS = {500, 503}  # like 4xx, these precede any work; a gateway's 502 or 504 may follow it
ALLOWED_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length"}
CONNECT_TIMEOUT_SECONDS = 20
BALANCE_TIMEOUT_SECONDS = 10
MAX_RETRY_AFTER_SECONDS = 120
MAX_MESSAGE_LENGTH = 240
MIN_SECRET_LENGTH = 8  # a shorter key is a placeholder, and would match ordinary words
MIN_CHARACTERS_PER_TOKEN = 3  # for English text
MAX_CHARACTERS_PER_TOKEN = 8
MIN_REASONING_ALLOWANCE = 1024  # tokens
MAX_REASONING_ALLOWANCE = 16_384

_INLINE_REASONING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)

type TokenCount = Annotated[int, Field(ge=0, lt=10**9)]


class _TokenDetails(BaseModel):
    cached_tokens: TokenCount | None = None
    reasoning_tokens: TokenCount | None = None


class Usage(BaseModel):
    prompt_tokens: TokenCount
    completion_tokens: TokenCount
    total_tokens: TokenCount | None = None
    prompt_cache_hit_tokens: TokenCount | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None
    cost: Annotated[float, Field(ge=0, lt=1e6)] | None = None  # USD, from OpenRouter

    @property
    def cached_tokens(self) -> int:
        details = self.prompt_tokens_details or _TokenDetails()
        return min(self.prompt_cache_hit_tokens or details.cached_tokens or 0, self.prompt_tokens)

    @property
    def output_tokens(self) -> int:
        """All tokens billed as output. Gemini counts reasoning tokens in `total_tokens` only."""
        return max(self.completion_tokens, (self.total_tokens or 0) - self.prompt_tokens)

    @property
    def reasoning_tokens(self) -> int:
        details = self.completion_tokens_details or _TokenDetails()
        return max(details.reasoning_tokens or 0, self.output_tokens - self.completion_tokens)


class _Message(BaseModel):
    content: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None

    def estimate_reasoning_tokens(self) -> int:
        inline = _INLINE_REASONING.match(self.content or "")
        text = self.reasoning or self.reasoning_content or (inline[0] if inline else "")
        return len(str(text)) // MIN_CHARACTERS_PER_TOKEN


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _CompletionBody(BaseModel):
    choices: Annotated[list[_Choice], Field(min_length=1)]
    model: str | None = None
    system_fingerprint: str | None = None
    usage: Any = None  # validated separately, so that invalid usage data does not discard the text


class _ErrorDetails(BaseModel):
    code: Annotated[int, Field(ge=400, lt=500)]


class _ClientErrorBody(BaseModel):
    """OpenRouter can report a 4xx error inside a 200 response."""

    error: _ErrorDetails


@dataclass(frozen=True)
class Completion:
    content: str
    finish_reason: str
    model: str | None = None
    system_fingerprint: str | None = None
    usage: Usage | None = None  # None if it is missing or implausible

    @property
    def min_completion_tokens(self) -> int:
        return self.usage.completion_tokens if self.usage else len(self.content) // MAX_CHARACTERS_PER_TOKEN


@dataclass(frozen=True, kw_only=True)
class Failure:
    message: str
    possibly_billed: bool
    status: int | None = None
    retry_after: float | None = None  # seconds
    is_unreachable: bool = False  # no connection, or no response before the timeout
    is_parameter_rejection: bool = False  # the client has changed its parameters, so a retry can succeed

    @property
    def is_rate_limit(self) -> bool:
        """OpenRouter's 402 with Retry-After means that too many requests are in flight for the account's credit."""
        is_temporary_402 = self.status == HTTPStatus.PAYMENT_REQUIRED and self.retry_after is not None
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or is_temporary_402


class _RequestParameters:
    """The optional request parameters, adapted to those that the server rejects."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._token_limit_name = "max_tokens"
        self._sends_temperature = True  # some servers decode greedily without it
        # From the least reasoning to the server's default. The first entry is the current one.
        self._reasoning_options: list[dict[str, object]] = [
            {"reasoning_effort": "none"},
            {"reasoning_effort": "minimal"},
            {"reasoning_effort": "low"},
            {},
        ]
        if endpoint.has_deepseek_api_model:
            self._reasoning_options.insert(0, {"thinking": {"type": "disabled"}})

    def build(self, max_tokens: int, temperature: float) -> dict[str, object]:
        parameters = {self._token_limit_name: max_tokens, **self._reasoning_options[0]}
        if self._sends_temperature:
            parameters["temperature"] = temperature
        return parameters

    def adapt(self, sent: dict[str, object], error_text: str) -> bool:
        """Replace the parameter of `sent` that `error_text` rejects. Returns whether there is one."""
        error_text = error_text.lower()
        if "max_tokens" in sent and "max_completion_tokens" in error_text:
            self._token_limit_name = "max_completion_tokens"
            return True
        if "temperature" in sent and "temperature" in error_text:
            self._sends_temperature = False
            return True
        sent_reasoning = {name: sent[name] for name in ("thinking", "reasoning_effort") if name in sent}
        if sent_reasoning and ("reasoning" in error_text or "thinking" in error_text):
            if sent_reasoning == self._reasoning_options[0]:
                del self._reasoning_options[0]
            return True
        return False


class Client:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._api_key = endpoint.get_api_key()
        self._parameters = _RequestParameters(endpoint)
        self._reasoning_allowance = 0
        self._api = openai.AsyncOpenAI(
            base_url=endpoint.base_url,
            api_key=self._api_key or PLACEHOLDER_API_KEY,
            max_retries=0,  # a retry may be billed, so it needs its own reservation
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
            http_client=self._create_http_client(),
        )

    async def close(self) -> None:
        await self._api.close()

    def get_max_tokens(self, request: Request) -> int:
        """The output limit for `request`, including an allowance if the model's reasoning cannot be disabled."""
        return request.max_tokens + self._reasoning_allowance

    async def send_request(self, request: Request, max_tokens: int) -> Completion | Failure:
        messages = [{"role": "system", "content": request.system}, {"role": "user", "content": request.user}]
        parameters = self._parameters.build(max_tokens, request.temperature)
        body = {"model": self._endpoint.model, "messages": messages, **parameters}
        try:
            async with asyncio.timeout(self._timeout):  # keep-alive blank lines would reset a read timeout forever
                response = await self._api.post("/chat/completions", cast_to=httpx2.Response, body=body)
        except TimeoutError:
            message = f"no response within {self._timeout:g} seconds"
            return Failure(message=message, possibly_billed=True, is_unreachable=True)
        except openai.APIStatusError as error:
            return self._parse_error(error.response, error.response.status_code, parameters)
        except (openai.APIError, httpx2.HTTPError) as error:
            cause = error.__cause__ or error
            is_unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            problem = "cannot connect to" if is_unsent else "lost the connection to"
            message = self._truncate_message(f"{problem} {self._endpoint.base_url} ({cause})")
            return Failure(message=message, possibly_billed=not is_unsent, is_unreachable=is_unsent)
        if completion := self._parse_completion(self._redact_key(response.text)):
            return completion
        try:
            status = _ClientErrorBody.model_validate_json(response.content).error.code
        except ValidationError:
            excerpt = self._truncate_message(response.text) or "(blank)"
            return Failure(message=f"the response is not a chat completion: {excerpt}", possibly_billed=True)
        return self._parse_error(response, status, parameters)

    async def fetch_balance(self) -> int | None:
        """The DeepSeek account balance in nanodollars, or None if the server does not report one."""
        if not self._endpoint.bills_as_deepseek:
            return None
        url = f"{self._endpoint.base_url.rstrip('/').removesuffix('/v1')}/user/balance"
        try:
            async with asyncio.timeout(BALANCE_TIMEOUT_SECONDS):
                response = await self._api.get(url, cast_to=httpx2.Response)
            entries = response.json()["balance_infos"]
            amounts = [float(entry["total_balance"]) * USD_PER_CURRENCY_UNIT[entry["currency"]] for entry in entries]
            return round(sum(amounts) * NANODOLLARS_PER_USD) if amounts else None
        except openai.APIError, httpx2.HTTPError, TimeoutError, ValueError, KeyError, TypeError, OverflowError:
            return None

    def _create_http_client(self) -> httpx2.AsyncClient:
        try:
            return httpx2.AsyncClient(
                trust_env=not self._endpoint.is_loopback,
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
                event_hooks={"request": [self._replace_headers]},
            )
        except ValueError, httpx2.InvalidURL:
            # The message omits the URL, which may contain a password.
            raise PipelineError(
                "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not a valid http://, https:// or socks5:// URL. "
                "Correct or unset it."
            ) from None

    def _parse_completion(self, text: str) -> Completion | None:
        try:
            # A lone surrogate is valid in JSON, but cannot be stored.
            sanitized = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
            body = _CompletionBody.model_validate_json(sanitized)
        except ValueError, RecursionError:
            return None
        choice = body.choices[0]
        content = choice.message.content or ""
        usage = _parse_usage(body.usage, content)
        reasoning_tokens = (usage and usage.reasoning_tokens) or choice.message.estimate_reasoning_tokens()
        if reasoning_tokens:
            allowance = max(self._reasoning_allowance, MIN_REASONING_ALLOWANCE, 2 * reasoning_tokens)
            self._reasoning_allowance = min(allowance, MAX_REASONING_ALLOWANCE)
        return Completion(content, choice.finish_reason or "stop", body.model, body.system_fingerprint, usage)

    def _parse_error(self, response: httpx2.Response, status: int, parameters: dict[str, object]) -> Failure:
        is_invalid_request = status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_CONTENT)
        retry_after = None
        if header := response.headers.get("retry-after"):
            retry_after = min(float(header), MAX_RETRY_AFTER_SECONDS) if header.isdecimal() else 0.0
        return Failure(
            message=f"HTTP {status}: {self._truncate_message(response.text)}",
            possibly_billed=status >= HTTPStatus.INTERNAL_SERVER_ERROR and status not in UNBILLED_SERVER_ERRORS,
            status=status,
            retry_after=retry_after,
            is_parameter_rejection=is_invalid_request and self._parameters.adapt(parameters, response.text),
        )

    def _redact_key(self, text: str) -> str:
        """Servers echo API keys in error messages."""
        if self._api_key and len(self._api_key) >= MIN_SECRET_LENGTH:
            return text.replace(self._api_key, "[key]")
        return text

    def _truncate_message(self, text: str) -> str:
        single_line = " ".join(self._redact_key(text).split())
        return "".join(filter(str.isprintable, single_line[:MAX_MESSAGE_LENGTH]))

    async def _replace_headers(self, request: httpx2.Request) -> None:
        """The openai library adds headers from OPENAI_* variables, which must not reach another vendor."""
        for name in set(request.headers) - ALLOWED_HEADERS:
            del request.headers[name]
        request.headers["user-agent"] = "plainchat"
        if self._api_key:
            request.headers["authorization"] = f"Bearer {self._api_key}"


def _parse_usage(data: object, content: str) -> Usage | None:
    """None if `data` is invalid, or reports too few tokens for the prompt or for `content`."""
    try:
        usage = Usage.model_validate(data)
    except ValidationError:
        return None
    is_plausible = usage.prompt_tokens and usage.output_tokens * MAX_CHARACTERS_PER_TOKEN >= len(content.strip())
    return usage if is_plausible else None
