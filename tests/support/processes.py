"""Helpers for tests that run `pipeline generate` in a subprocess."""

import time

from tests.support.mock_api import PRICE


def build_generate_args(api, budget):
    return "generate", "--budget", budget, "--base-url", api.url, "--price", PRICE


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
