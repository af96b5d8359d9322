import json
from itertools import cycle

import pytest

from pipeline.corpus.response_parser import process_pending_responses
from pipeline.store import ledger
from pipeline.store.connection import open_transaction


@pytest.fixture
def receive(workspace):
    """Stores a response as if the API had sent it, and processes it."""

    def receive_response(content, kind="dialogues", finish_reason="stop", turns=(), prompt="", target=workspace):
        with open_transaction(target) as db:
            request_id = ledger.get_next_request_id(db)
            ledger.insert_reservations(db, [ledger.Reservation(request_id, "api", kind, prompt, list(turns), 1000, 0)])
            ledger.insert_responses(db, [ledger.Response(request_id, 1000, 900, content, finish_reason)])
        process_pending_responses(target)

    return receive_response


@pytest.fixture
def jsonl(tmp_path):
    def write(name, *dialogues):
        rows = [
            [{"role": role, "content": turn} for role, turn in zip(cycle(["user", "assistant"]), turns)]
            for turns in dialogues
        ]
        (tmp_path / name).write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows), encoding="utf-8")
        return tmp_path / name

    return write
