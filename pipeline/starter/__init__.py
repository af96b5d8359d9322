"""The starter: model-written responses to the real prompts, stored as they were written.

In each file, a line `=== prompt` starts the variable part of a prompt, and `=== response` its response.
"""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pipeline.corpus import response_parser
from pipeline.store import ledger
from pipeline.store.connection import open_transaction
from pipeline.summary import Status, status
from pipeline.workspace import Workspace

STARTER_DIRECTORY = Path(__file__).parent
PROMPT_MARKER = "=== prompt\n"
RESPONSE_MARKER = "=== response\n"
SOURCE = "starter"
MODEL_NAME = "starter (model-written)"


class StarterResponse(NamedTuple):
    kind: str
    prompt: str
    content: str


def iter_starter_responses(only: str | None = None) -> Iterator[StarterResponse]:
    """`only` is "dialogues" or "templates", the subdirectory. Files are named KIND-NUMBER.txt."""
    for path in sorted(STARTER_DIRECTORY.glob(f"{only or '*'}/*.txt")):
        kind = path.name.partition("-")[0]
        for record in path.read_text("utf-8").split(PROMPT_MARKER)[1:]:
            prompt, _, content = record.partition(RESPONSE_MARKER)
            yield StarterResponse(kind, prompt, content)


def add_starter(workspace: Workspace, only: str | None = None) -> Status:
    """Add the starter to a workspace, for $0. `only` is "dialogues" or "templates". A second call adds nothing."""
    with workspace.acquire_job_lock("generate"):
        add_free_responses(workspace, iter_starter_responses(only))
    return status(workspace)


def add_free_responses(workspace: Workspace, responses: Iterable[StarterResponse]) -> None:
    """Store and filter the responses whose prompts the workspace does not have yet."""
    with open_transaction(workspace) as db:
        stored_prompts = ledger.get_prompts(db, SOURCE)
        new_responses = (response for response in responses if response.prompt not in stored_prompts)
        reservation_rows, response_rows = [], []
        for request_id, (kind, prompt, content) in enumerate(new_responses, ledger.get_next_request_id(db)):
            reservation_rows.append(
                ledger.Reservation(request_id, SOURCE, kind, prompt, turns=[], reserved_cost=0, sent_at=time.time())
            )
            response_rows.append(
                ledger.Response(
                    request_id, cost=0, output_cost=0, content=content, finish_reason="stop", model=MODEL_NAME
                )
            )
        ledger.insert_reservations(db, reservation_rows)
        ledger.insert_responses(db, response_rows)
    response_parser.process_pending_responses(workspace)
