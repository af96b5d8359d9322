"""Makes reservations and responses durable, in the store and in the backup."""

import logging
import time
from collections.abc import Sequence

from pydantic import TypeAdapter

from model.atomic_io import write_text_atomically
from pipeline.errors import PipelineError
from pipeline.generation.backup import Backup
from pipeline.store import ledger
from pipeline.store.connection import open_read_only, open_transaction
from pipeline.workspace import Workspace

BACKUP_INTERVAL_SECONDS = 10.0  # for responses; reservations are backed up before their requests are sent
RECOVERY_FILE_NAME = "uncommitted-responses.json"

_RECOVERY_SCHEMA = TypeAdapter(list[ledger.Response])

logger = logging.getLogger(__name__)


class LedgerWriter:
    """Buffers responses until their transaction commits. The caller holds the workspace's `generate` lock."""

    def __init__(self, workspace: Workspace, backup: Backup | None = None) -> None:
        self.workspace = workspace
        self.backup = backup
        self._responses: list[ledger.Response] = []
        self._adjustments: list[ledger.Reservation] = []
        self._backup_saved_at = time.monotonic()
        self._is_backup_stale = False
        self._has_failed_commit = False
        with open_read_only(workspace) as db:
            self.next_request_id = ledger.get_next_request_id(db)

    def allocate_request_id(self) -> int:
        self.next_request_id += 1
        return self.next_request_id - 1

    def add_response(self, response: ledger.Response) -> None:
        self._responses.append(response)

    def add_adjustment(self, kind: str, amount: int, reason: str) -> None:
        """Buffer a correction of the spend. The ledger is append-only, so it is an entry with no content."""
        request_id = self.allocate_request_id()
        prompt = f"{reason} ({request_id})"
        self._adjustments.append(ledger.Reservation(request_id, ledger.API_SOURCE, kind, prompt, [], 0, time.time()))
        self.add_response(ledger.Response(request_id, amount, output_cost=0, content=None, finish_reason=reason))

    def commit(self, reservations: Sequence[ledger.Reservation] = ()) -> None:
        """Write the buffer and `reservations` in one transaction. After an error, the buffer is unchanged."""
        if not (self._responses or reservations):
            return
        is_retry = self._has_failed_commit
        self._has_failed_commit = True
        with open_transaction(self.workspace, defer_checkpoint=True) as db:
            if is_retry:  # the error may have followed the commit
                settled_ids = ledger.get_settled_request_ids(db)
                self._adjustments = [row for row in self._adjustments if row.request_id not in settled_ids]
                self._responses = [row for row in self._responses if row.request_id not in settled_ids]
            ledger.insert_reservations(db, [*self._adjustments, *reservations])
            ledger.insert_responses(db, self._responses)
        self._has_failed_commit = False
        self._adjustments.clear()
        self._responses.clear()
        self._is_backup_stale = True

    @property
    def is_backup_due(self) -> bool:
        is_overdue = time.monotonic() - self._backup_saved_at > BACKUP_INTERVAL_SECONDS
        return self.backup is not None and self._is_backup_stale and is_overdue

    def save_backup(self) -> None:
        if self.backup is None:
            return
        self._backup_saved_at = time.monotonic()
        try:
            self.backup.save()
        except OSError as error:
            raise PipelineError(f"Stopped: cannot write the backup: {error}\nCheck the --backup directory.") from error
        self._is_backup_stale = False

    def flush(self) -> None:
        """Commit the buffer. If that fails, save the responses to a file for `recover_responses`."""
        try:
            self.commit()
        except Exception:
            path = self.workspace.root / RECOVERY_FILE_NAME
            adjustment_ids = {row.request_id for row in self._adjustments}
            responses = [row for row in self._responses if row.request_id not in adjustment_ids]
            write_text_atomically(path, _RECOVERY_SCHEMA.dump_json(responses).decode())
            logger.warning("Saved %d responses to %s. The next `generate` stores them.", len(responses), path)
            raise


def recover_responses(workspace: Workspace) -> None:
    """Store the responses that an earlier run could not commit."""
    path = workspace.root / RECOVERY_FILE_NAME
    if not path.exists():
        return
    responses = _RECOVERY_SCHEMA.validate_json(path.read_bytes())
    with open_transaction(workspace) as db:
        settled_ids = ledger.get_settled_request_ids(db)
        ledger.insert_responses(db, [response for response in responses if response.request_id not in settled_ids])
    path.unlink()
