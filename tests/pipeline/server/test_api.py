import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import httpx2
import openai
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from model.inference.generation import Generation
from model.inference.sampling import Sampling
from pipeline.chat.bot import TEXT_SAMPLING, Bot
from pipeline.errors import PipelineError
from pipeline.server.listener import Listener
from pipeline.server.schemas import MAX_BODY_BYTES
from pipeline.server.stop_sequences import StopSequenceFilter
from pipeline.server.worker import MAX_KV_CACHES, ModelWorker
from tests.support.server import create_http_client, create_openai_client, serve_in_thread
from vocab import bundled

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the openai client's warning about /v1/completions

CHAT_PATH = "/v1/chat/completions"
JSON_HEADERS = {"content-type": "application/json"}
HELLO_MESSAGE = {"role": "user", "content": "Hello!"}
HELLO_REQUEST = {"model": "any", "messages": [HELLO_MESSAGE], "temperature": 0}
TOOL = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object", "properties": {}}}}
TOOL_CALL = {"id": "1", "type": "function", "function": {"name": "get_time", "arguments": "{}"}}


@pytest.fixture(scope="module")
def client(server_url):
    return create_openai_client(server_url)


@pytest.fixture(scope="module")
def http(server_url):
    return create_http_client(server_url)


def test_models_route_lists_the_run(client, bot):
    assert [model.id for model in client.models.list()] == [client.models.retrieve(bot.name).id] == [bot.name]
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


def test_streamed_and_whole_replies_agree(client, bot):
    response = client.chat.completions.create(**HELLO_REQUEST)
    assert (response.choices[0].message.content, response.choices[0].finish_reason) == ("Good morning.", "stop")
    prompt_tokens = len(bot.tokenizer.encode("Hello!")) + 2
    completion_tokens = len(bot.tokenizer.encode("Good morning."))
    assert response.usage.to_dict() == {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }
    stream = client.chat.completions.create(**HELLO_REQUEST, stream=True, stream_options={"include_usage": True})
    *chunks, usage_chunk = stream
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["", "Good", " morning.", None]
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None, None, None, "stop"]
    assert usage_chunk.usage == response.usage


@pytest.mark.parametrize(
    ("system_messages", "expected"),
    [([], "I do not know."), ([{"role": "system", "content": "My name is Anna."}], "You are Anna.")],
)
def test_system_message_fills_the_memory(client, system_messages, expected):
    question = {"role": "user", "content": [{"type": "text", "text": "What is my name?"}]}
    response = client.chat.completions.create(**HELLO_REQUEST | {"messages": [*system_messages, question]})
    assert response.choices[0].message.content == expected


@pytest.mark.parametrize(
    ("fields", "finish_reason"), [({"max_completion_tokens": 1}, "length"), ({"stop": " morn"}, "stop")]
)
def test_token_limit_and_stop_sequence_end_the_reply(client, fields, finish_reason):
    [choice] = client.chat.completions.create(**HELLO_REQUEST, **fields).choices
    assert (choice.message.content, choice.finish_reason) == ("Good", finish_reason)


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=2, max_size=2), max_size=2))
def test_stop_filter_does_not_depend_on_chunk_boundaries(chunks, stop_sequences):
    text = "".join(chunks)
    stop_offset = min((text.index(stop) for stop in stop_sequences if stop in text), default=None)
    assert "".join(StopSequenceFilter(chunks, stop_sequences)) == text[:stop_offset]


def test_trailing_space_of_a_prompt_is_not_repeated(client):
    responses = [client.completions.create(model="any", prompt=prompt, temperature=0) for prompt in ("Go to", "Go to ")]
    assert [response.choices[0].text for response in responses] == [" bed.", "bed."]


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [TOOL]},
        {"tools": [TOOL], "tool_choice": "auto", "parallel_tool_calls": True},
        {"functions": [TOOL["function"]], "function_call": "none"},
        {"presence_penalty": 0.5, "frequency_penalty": -1},
        {"max_tokens": -1},
        {"max_tokens": 10**9},
        {"stop": ""},
        {"messages": [HELLO_MESSAGE, {"role": "assistant", "content": "Good"}]},
        {"messages": [{"role": "assistant", "content": None}, HELLO_MESSAGE]},
        {
            "messages": [
                HELLO_MESSAGE,
                {"role": "assistant", "tool_calls": [TOOL_CALL]},
                {"role": "tool", "tool_call_id": "1", "content": "12:00"},
            ]
        },
    ],
    ids=str,
)
def test_harmless_fields_get_a_text_reply(http, fields):
    [choice] = http.post(CHAT_PATH, json=HELLO_REQUEST | fields).raise_for_status().json()["choices"]
    assert choice["message"] == {"role": "assistant", "content": "Good morning."}
    assert "prompt_truncated" not in choice


def test_penalties_and_token_limit_reach_the_model(random_server_url, random_checkpoint):
    client = create_openai_client(random_server_url)
    bot = Bot(random_checkpoint, "random")
    response = client.completions.create(model="any", prompt="Go", seed=1, presence_penalty=2, frequency_penalty=1)
    sampling = TEXT_SAMPLING.with_overrides(seed=1)
    assert response.choices[0].text == bot.complete("Go", replace(sampling, repeat_penalty=3)).finish()
    assert response.choices[0].text != bot.complete("Go", sampling).finish()
    reply = client.chat.completions.create(**HELLO_REQUEST, max_tokens=10**9)
    assert reply.usage.completion_tokens == bot.engine.config.context


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT_PATH, {"messages": [{"role": "user", "content": "word " * 2000}]}),
        ("/v1/completions", {"prompt": "word " * 2000}),
    ],
    ids=["chat", "text"],
)
def test_long_prompt_is_truncated_and_flagged(http, bot, path, body):
    response = http.post(path, json=body | {"max_tokens": 2}).raise_for_status().json()
    assert response["choices"][0]["prompt_truncated"] is True
    assert response["usage"]["prompt_tokens"] <= bot.engine.config.context


def test_request_overrides_the_default_role(checkpoint):
    bot = Bot(replace(checkpoint, roles=("doctor", "waiter")), "roles")
    with serve_in_thread(bot, default_role="doctor") as url:

        def get_prompt(**fields):
            response = create_http_client(url).post(CHAT_PATH, json=HELLO_REQUEST | fields | {"return_token_ids": True})
            return bot.tokenizer.decode(response.json()["choices"][0]["prompt_token_ids"])

        assert get_prompt() == "<memory>You are a doctor.<user>Hello!<bot>"
        assert get_prompt(role="friend") == "<user>Hello!<bot>"
        system_message = {"role": "system", "content": "You are a waiter."}
        assert get_prompt(messages=[system_message, HELLO_MESSAGE]) == "<memory>You are a waiter.<user>Hello!<bot>"


def test_concurrent_clients_get_their_own_completions(random_server_url, random_checkpoint):
    client = create_openai_client(random_server_url)
    bot = Bot(random_checkpoint, "random")

    def request_completion(seed):
        stream = seed % 2 == 1
        response = client.completions.create(model="x", prompt=f"No. {seed}", seed=seed, max_tokens=20, stream=stream)
        return "".join(chunk.choices[0].text for chunk in (response if stream else [response]))

    with ThreadPoolExecutor(32) as pool:
        texts = list(pool.map(request_completion, range(32)))
    generations = [bot.complete(f"No. {seed}", TEXT_SAMPLING.with_overrides(seed=seed), 20) for seed in range(32)]
    assert texts == [generation.finish() for generation in generations]
    assert len(set(texts)) == 32


@pytest.mark.parametrize("cache_count", [1, 16, 24])
def test_worker_limits_the_kv_caches_in_use(cache_count):
    worker = ModelWorker()
    request = SimpleNamespace(is_disconnected=lambda: asyncio.sleep(0, result=False))

    async def record_active_counts():
        return [worker.active_count async for _ in worker.stream_text(iter("abc"), cache_count, request)]

    async def run_requests():
        return await asyncio.gather(*(record_active_counts() for _ in range(MAX_KV_CACHES + 5)))

    assert max(map(max, asyncio.run(run_requests()))) == MAX_KV_CACHES // cache_count
    assert worker.active_count == 0


@pytest.mark.parametrize("stream", [True, False])
def test_disconnect_cancels_the_generation(random_server_url, monkeypatch, stream):
    generations = set()
    decode_step = Generation.__next__
    monkeypatch.setattr(Generation, "__next__", lambda self: generations.add(self) or decode_step(self))
    http = create_http_client(random_server_url)
    body = {"prompt": "Go", "temperature": 0, "max_tokens": 32_000, "stream": stream}
    if stream:
        with http.stream("POST", "/v1/completions", json=body) as response:
            lines = response.iter_lines()
            next(lines)
            assert http.get("/api/model").json()["active_generations"] == 1
    else:
        with pytest.raises(httpx2.ReadTimeout):
            http.post("/v1/completions", json=body, timeout=0.5)
    for _ in range(3000):
        if not (active_count := http.get("/api/model").json()["active_generations"]):
            break
        time.sleep(0.01)
    assert active_count == 0
    assert [generation.finish_reason for generation in generations] == [None]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages.0.role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages.0.content"),
        ({"messages": [{"role": "assistant", "content": "x"}]}, None),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 2}, "n"),
        ({"tools": [TOOL], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": TOOL}, "tool_choice"),
        ({"extra_body": {"role": "astronaut"}}, None),
    ],
)
def test_invalid_field_is_named(client, fields, param):
    with pytest.raises(openai.BadRequestError) as error:
        client.chat.completions.create(**HELLO_REQUEST | fields, stream=True)
    assert (error.value.param, error.value.type) == (param, "invalid_request_error")


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b"[" * 9000, b'{"prompt": "\\ud800"}', b'{"prompt": "", "top_p": NaN}'], ids=len
)
def test_malformed_body_gets_400(http, body):
    response = http.post("/v1/completions", content=body, headers=JSON_HEADERS)
    assert (response.status_code, set(response.json()["error"])) == (400, {"message", "type", "param", "code"})


def test_oversized_body_and_unknown_route_are_rejected(http):
    for content in (b" " * (MAX_BODY_BYTES + 1), iter([b" " * MAX_BODY_BYTES, b" "])):
        assert http.post(CHAT_PATH, content=content, headers=JSON_HEADERS).status_code == 413
    assert http.post(CHAT_PATH, content=b"{}", headers={"content-type": "text/plain"}).status_code == 415
    assert http.get(CHAT_PATH).status_code == 405
    assert http.get("/docs").json()["error"]["message"] == "Not Found: GET /docs"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"host": "localhost.other.example", "origin": "http://localhost.other.example"},
        {"host": "[::1"},
    ],
)
def test_cross_origin_request_gets_403(http, server_url, headers):
    assert http.post(CHAT_PATH, json=HELLO_REQUEST, headers=headers).status_code == 403
    assert http.post(CHAT_PATH, json=HELLO_REQUEST, headers={"origin": server_url}).status_code == 200


def test_api_key_is_required_and_checked(bot):
    with pytest.raises(PipelineError, match="PLAINCHAT_API_KEY"):
        Listener("0.0.0.0", 0, " ")
    with serve_in_thread(bot, "secret") as url:
        with pytest.raises(openai.AuthenticationError):
            create_openai_client(url, "wrong").models.list()
        response = create_openai_client(url, "secret").chat.completions.create(**HELLO_REQUEST)
        assert response.choices[0].message.content == "Good morning."
        http = create_http_client(url)
        assert [http.get(path).status_code for path in ("/", "/api/model")] == [200, 401]
        docker_headers = {"host": "host.docker.internal:8000", "authorization": "Bearer secret"}
        assert http.get("/v1/models", headers=docker_headers).status_code == 200


def test_pretrained_model_rejects_chat(checkpoint):
    with serve_in_thread(Bot(replace(checkpoint, stage="pretrain"), "text")) as url:
        response = create_http_client(url).post(CHAT_PATH, json=HELLO_REQUEST)
        assert "only pretrained" in response.json()["error"]["message"]


def test_inspection_routes_match_the_forward_pass(random_server_url, random_checkpoint):
    http = create_http_client(random_server_url)
    tokenizer = random_checkpoint.tokenizer
    ids = http.post("/api/tokens", json={"text": "Go <bot> é"}).json()["ids"]
    assert ids == [tokenizer.eos, *tokenizer.encode("Go <bot> é")]
    logits, attention_weights = random_checkpoint.model.inspect(torch.tensor([ids]))
    attention = http.post("/api/attention", json={"ids": ids, "layer": 1, "head": 0}).json()
    assert "".join(token["text"] for token in attention["tokens"]) == "<eos>Go <bot> \\xc3\\xa9"
    assert torch.allclose(torch.tensor(attention["weights"]), attention_weights[1, 0, 0], atol=1e-5)
    for temperature in (0.3, 2):
        prediction = http.post("/api/next", json={"ids": ids, "position": 2, "temperature": temperature}).json()
        expected = (logits[0, 2, : tokenizer.vocab_size] / temperature).softmax(-1).topk(10)
        assert [token["id"] for token in prediction["top_tokens"]] == expected.indices.tolist()
        probabilities = [token["probability"] for token in prediction["top_tokens"]]
        assert probabilities == pytest.approx(expected.values.tolist(), abs=1e-5)
        assert prediction["remaining_probability"] == pytest.approx(1 - expected.values.sum().item(), abs=1e-5)
    for fields in ({"ids": [9999]}, {"ids": [5] * 97}, {"layer": 2}):
        assert http.post("/api/attention", json={"ids": ids, "layer": 0, "head": 0} | fields).status_code == 400


def test_serve_cli_applies_key_role_and_wordlist(cli, add_run, bot, server_url, tmp_path):
    add_run(roles=("doctor",))
    wordlist_path = tmp_path / "words.txt"
    wordlist_path.write_text("\n".join(bundled().headwords.keys() - {"station"}), encoding="utf-8")
    assert "another --port" in cli("serve", "--port", server_url.rpartition(":")[2], ok=False).stderr
    options = ["--port", 0, "--role", "Doctor", "--wordlist", wordlist_path]
    with cli.start("serve", *options, env={"PLAINCHAT_API_KEY": "secret"}) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            client = create_openai_client(url, "secret")
            response = client.chat.completions.create(**HELLO_REQUEST, extra_body={"role": "friend"})
            assert response.choices[0].message.content == bot.reply(["Hello!"], Sampling(0)).finish()
            http = create_http_client(url)
            assert http.get("/v1/models").status_code == 401
            http.headers["authorization"] = "Bearer secret"
            assert http.get("/api/model").json()["default_role"] == "doctor"
            spans = http.post("/api/words", json={"text": "Good station"}).json()["spans"]
            assert [span["text"] for span in spans if span["is_oov"]] == ["station"]
        finally:
            process.kill()
