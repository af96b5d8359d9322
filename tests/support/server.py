"""A server on a loopback port, clients for it, and a Chromium browser."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from threading import Thread

import httpx2
import pytest
import torch
lazy import openai
lazy from playwright.sync_api import sync_playwright

from model.config import Config
from model.gpt import GPT
from pipeline.chat.bot import Bot
from pipeline.server.listener import Listener


@contextmanager
def serve_in_thread(bot, api_key=None, *, port=0, default_role=None):
    """Yield the base URL of a server for `bot`."""
    with Listener(port=port, api_key=api_key) as listener:
        thread = Thread(target=listener.serve, args=[bot, default_role])
        thread.start()
        try:
            yield listener.url
        finally:
            listener.stop()
            thread.join()


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


def create_http_client(base_url=""):
    return httpx2.Client(base_url=base_url, timeout=60, trust_env=False)


def create_openai_client(base_url, api_key="unused"):
    return openai.OpenAI(base_url=f"{base_url}/v1", api_key=api_key, max_retries=0, http_client=create_http_client())


@pytest.fixture(scope="session")
def random_checkpoint(checkpoint):
    """Every weight is random, so a misplaced one changes the logits. It has unused embeddings, and avoids <eos>."""
    torch.manual_seed(1)
    vocab_size = checkpoint.tokenizer.vocab_size + 3
    model = GPT(Config(layers=2, width=64, heads=2, vocab_size=vocab_size, context=96, rope_base=500.0))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, mean=float(weight.ndim == 1), std=0.2)
    model.embedding.weight.data[checkpoint.tokenizer.eos] = 0
    return replace(checkpoint, model=model.eval(), wordlist=None, forms=None)


@pytest.fixture(scope="session")
def server_url(bot):
    with serve_in_thread(bot) as url:
        yield url


@pytest.fixture(scope="session")
def random_server_url(random_checkpoint):
    with serve_in_thread(Bot(random_checkpoint, "random")) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium on PATH")
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture(params=[1280, 320], ids=["desktop", "phone"])
def page(browser, request):
    """A page that fails its test on a script error, a CSP violation, or content wider than the viewport."""
    page = browser.new_page(viewport={"width": request.param, "height": 800})
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param
    assert not errors
    page.close()
