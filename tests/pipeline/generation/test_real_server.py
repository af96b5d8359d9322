"""Opt-in: start llama-server or `transformers serve` on loopback, and set PLAINCHAT_TEST_SERVER to its /v1 address.

`transformers serve` samples only if the model's generation_config.json has `"do_sample": true`.
A greedy small model loops.
"""

import os

import pytest

from pipeline import Endpoint

URL = os.environ.get("PLAINCHAT_TEST_SERVER")


@pytest.mark.skipif(not URL, reason="set PLAINCHAT_TEST_SERVER to run it")
def test_third_party_server_yields_kept_dialogues(cli):
    assert Endpoint(URL).is_loopback
    model = os.environ.get("PLAINCHAT_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
    options = ["--only", "dialogues", "--requests", "8", "--keep-going", "--concurrency", "1"]
    summary = cli.json("generate", "--base-url", URL, "--model", model, *options)
    print(summary["kept"], summary["lost"])
    assert (summary["replies"], summary["spent_usd"]) == (8, 0)
    assert summary["dialogues_kept"] > 0
