"""The behavior of specific providers, reproduced by mock servers on loopback."""

import select
import socket
import socketserver
import threading

import pytest

from pipeline import Endpoint, Order, PipelineError, preview
from tests.support.mock_api import MockCompletion, MockResponse, build_error_response, build_valid_text


def respond_as_gpt5(request):
    if "max_tokens" in request.body:
        return build_error_response(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if request.body["reasoning_effort"] == "none":
        return build_error_response(400, "Unsupported value: 'reasoning_effort' does not support 'none'.")
    return build_valid_text(request)


def respond_as_openrouter(request):
    if request.body.get("reasoning_effort") == "none":
        error = build_error_response(400, "Reasoning is mandatory for this endpoint and cannot be disabled.")
        return MockResponse(200, error.body) if request.index else error
    if request.index in (2, 3, 6):
        return build_error_response(402, "Retry after in-flight requests settle.", **{"retry-after": "0"})
    return build_valid_text(request)


def respond_as_gemini(request):
    if request.body.get("reasoning_effort") in ("none", "minimal"):
        return build_error_response(400, "Thinking level MINIMAL is not supported for this model.")
    return MockCompletion(build_valid_text(request), reasoning_tokens=200)


@pytest.mark.parametrize("responder", [respond_as_gpt5, respond_as_openrouter, respond_as_gemini])
def test_provider_completes_within_budget(start_api, run_generation, responder):
    api = start_api(responder)
    summary = run_generation(api, 0.04, model="other")
    assert 0.038 < api.bill <= 0.04
    assert summary.spent_usd == pytest.approx(api.bill, abs=1e-7)


def test_rejected_temperature_is_omitted(start_api, run_generation):
    rejection = build_error_response(400, "Unsupported value: 'temperature' does not support 0.8.")
    api = start_api(lambda request: rejection if "temperature" in request.body else build_valid_text(request))
    assert run_generation(api, model="other", requests=3, prompt_style="single").dialogues_kept == 3


def test_ollama_reasoning_model_is_free_and_gets_tokens_to_think(start_api, run_generation):
    api = start_api(lambda request: f"<think>{'Hmm.' * 700}</think>\n{build_valid_text(request)}")
    summary = run_generation(api, None, model="deepseek-r1:8b", price=None, requests=6, concurrency=1)
    assert (summary.spent_usd, summary.dialogues_kept) == (0, 5)  # the first response is truncated while thinking
    assert "thinking" not in api.requests[0].body


@pytest.mark.parametrize("host", ["192.168.1.20", "10.0.0.5", "[fd00::1]", "gpu-box", "gpu-box.local"])
def test_lan_host_needs_no_key(host):
    endpoint = Endpoint(f"http://{host}:8080/v1", "local")
    assert endpoint.get_api_key() is None
    assert endpoint.get_price_schedule().is_free


@pytest.fixture
def non_loopback_host(monkeypatch):
    """Treats the mock server like a LAN host, to which proxy variables apply."""
    monkeypatch.setattr(Endpoint, "is_loopback", False)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_keyless_lan_server_generates(start_api, run_generation, non_loopback_host):
    api = start_api()
    assert run_generation(api, None, model="local", price=None, requests=2).dialogues_kept == 2
    assert "authorization" not in api.requests[0].headers


def test_socks_proxy_relays_requests(start_api, run_generation, non_loopback_host, monkeypatch):
    api = start_api()
    relayed_ports = []

    class SocksHandler(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            client.recv(256)
            client.sendall(b"\x05\x00")  # no authentication
            relayed_ports.append(int.from_bytes(client.recv(256)[-2:]))
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))  # connected
            with socket.create_connection(api.server_address) as upstream:
                while data := (source := select.select([client, upstream], [], [])[0][0]).recv(65536):
                    (upstream if source is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SocksHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        summary = run_generation(api, 0.01, model="other")
        proxy.shutdown()
    assert relayed_ports == [api.server_port] * summary.replies
    assert 0.009 < api.bill <= 0.01


def test_unsupported_proxy_scheme_is_reported(start_api, run_generation, non_loopback_host, monkeypatch):
    api = start_api()
    monkeypatch.setenv("ALL_PROXY", f"socks4://127.0.0.1:{api.server_port}")
    with pytest.raises(PipelineError, match="ALL_PROXY"):
        run_generation(api)


def test_prompt_depends_on_prompt_style_and_not_on_price(workspace):
    def get_prompts(price, prompt_style=None):
        order = Order(1, 1, Endpoint("http://127.0.0.1", "local", price), prompt_style=prompt_style)
        estimate = preview(workspace, order)
        return estimate.system_prompt, estimate.user_prompt

    assert get_prompts("0,0,0") == get_prompts("1,0.01,1")
    assert get_prompts("0,0,0", "single") == get_prompts("1,0.01,1", "single") != get_prompts("0,0,0")
