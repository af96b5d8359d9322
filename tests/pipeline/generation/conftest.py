from contextlib import ExitStack

import pytest

from pipeline import Endpoint, Order, generate
from pipeline.generation import balance, concurrency
from tests.support.mock_api import PRICE, MockApi


@pytest.fixture
def start_api():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(MockApi(*args, **options))


@pytest.fixture
def run_generation(workspace, monkeypatch):
    monkeypatch.setattr(concurrency, "INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(balance, "MIN_STABLE_SECONDS", 0.2)
    monkeypatch.setattr(balance, "TYPICAL_LAG_SECONDS", 4)

    def run(api, budget=0.03, model="deepseek-flash", price=PRICE, api_key_env=None, only="dialogues", **options):
        endpoint = Endpoint(api.url, model, price, api_key_env)
        return generate(workspace, Order(budget, endpoint=endpoint, only=only, **options))

    return run
