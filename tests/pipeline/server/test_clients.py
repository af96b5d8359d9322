"""Third-party clients at their default settings."""

import os
import subprocess
import sys

import pytest
lazy from langchain_openai import ChatOpenAI

from tests.support.server import create_openai_client


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch):
    """No proxy, API key or tracing setting of the developer's reaches a client."""
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI_", "LANGCHAIN_", "LANGSMITH_", "LLM_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


def test_openai_stream_helper_accumulates_the_reply(server_url):
    messages = [{"role": "user", "content": "I am tired."}]
    with create_openai_client(server_url).chat.completions.stream(model="any", messages=messages) as stream:
        assert stream.get_final_completion().choices[0].message.content == "Go to bed."


def test_langchain_invokes_streams_and_binds_tools(server_url):
    def get_time() -> str:
        """Return the time."""
        return "12:00"

    model = ChatOpenAI(base_url=f"{server_url}/v1", api_key="unused", model="plainchat", max_retries=0)
    assert model.invoke([("system", "My name is Anna."), ("user", "What is my name?")]).content == "You are Anna."
    assert "".join(chunk.content for chunk in model.stream("I am tired.")) == "Go to bed."
    reply = model.bind_tools([get_time]).invoke("I am tired.")
    assert (reply.content, reply.tool_calls) == ("Go to bed.", [])


def test_llm_cli_continues_a_conversation(server_url, tmp_path):
    settings = f"- model_id: plainchat\n  model_name: plainchat\n  api_base: {server_url}/v1\n"
    (tmp_path / "extra-openai-models.yaml").write_text(settings, encoding="utf-8")

    def run_llm(*arguments):
        command = [sys.executable, "-m", "llm", "--model", "plainchat", *arguments]
        environment = os.environ | {"LLM_USER_PATH": str(tmp_path)}
        return subprocess.check_output(command, env=environment, input="", text=True, timeout=120).strip()

    assert run_llm("Hello!") == "Good morning."
    assert run_llm("--continue", "--no-stream", "Hello!") == "You said that."
