"""Copies requests, responses, approvals and curations to a backup directory, such as one on Google Drive.

A directory that syncs with a delay cannot hold a database, so the backup consists of small, immutable segment files.
"""

import logging
import time
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from model.atomic_io import write_text_atomically
from pipeline.corpus import curation, response_parser
from pipeline.corpus.vocabulary import merge_approvals
from pipeline.store import backup_records, curations, ledger, vocabulary
from pipeline.store.backup_records import RequestRecord, ResponseRecord
from pipeline.store.connection import open_read_only, open_transaction
from pipeline.store.rows import Curation, Revocation
from pipeline.workspace import Workspace

log = logging.getLogger(__name__)


class BackupSegment(BaseModel):
    """One file of a backup. The aliases are the stored keys."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    requests: list[RequestRecord] = Field(validation_alias="sent", serialization_alias="sent")
    responses: list[ResponseRecord] = Field(validation_alias="landed", serialization_alias="landed")
    approvals: list[str]
    revocations: list[Revocation] = []
    curations: list[Curation] = []


class Backup:
    """The constructor restores the records that the workspace lacks. `save` writes those that the backup lacks."""

    def __init__(self, workspace: Workspace, directory: Path | str) -> None:
        self._workspace = workspace
        self._directory = Path(directory)
        self._directory.mkdir(parents=True, exist_ok=True)
        paths = sorted(self._directory.glob("paid-*.json"))
        segments = [segment for path in paths if (segment := _read_segment(path))]
        requests = {record.fingerprint: record for segment in segments for record in segment.requests}
        responses = {record.fingerprint: record for segment in segments for record in segment.responses}
        self._saved_requests = set(requests)
        self._saved_responses = set(responses)
        self._saved_approvals = {word for segment in segments for word in segment.approvals}
        self._saved_revocations = {record for segment in segments for record in segment.revocations}
        self._saved_curations = {record for segment in segments for record in segment.curations}
        self._restore_approvals_and_curations()
        self._restore_requests(requests)
        self._restore_responses(requests, responses)

    def save(self) -> None:
        with open_read_only(self._workspace) as db:
            request_ids = backup_records.get_request_ids_by_fingerprint(db)
            unsettled = request_ids.keys() - self._saved_responses
            responses = backup_records.get_response_records(db, [request_ids[key] for key in unsettled])
            settled = {record.fingerprint for record in responses}
            # Each response is stored with its request, so that a segment is usable without any other.
            unsaved = (request_ids.keys() - self._saved_requests) | settled
            requests = backup_records.get_request_records(db, [request_ids[key] for key in unsaved])
            approvals = [word for word in vocabulary.get_approvals(db) if word not in self._saved_approvals]
            revocations = [row for row in vocabulary.get_revocations(db) if row not in self._saved_revocations]
            new_curations = [row for row in curations.get_curations(db).values() if row not in self._saved_curations]
        if not (requests or approvals or revocations or new_curations):
            return
        segment = BackupSegment(
            requests=requests,
            responses=responses,
            approvals=approvals,
            revocations=revocations,
            curations=new_curations,
        )
        write_text_atomically(self._directory / f"paid-{time.time_ns()}.json", segment.model_dump_json())
        self._saved_requests |= unsaved
        self._saved_responses |= settled
        self._saved_approvals.update(approvals)
        self._saved_revocations.update(revocations)
        self._saved_curations.update(new_curations)

    def _restore_approvals_and_curations(self) -> None:
        with open_transaction(self._workspace) as db:
            merge_approvals(db, self._saved_approvals, self._saved_revocations)
            curation.merge_curations(db, self._saved_curations)

    def _restore_requests(self, requests: dict[str, RequestRecord]) -> None:
        with open_transaction(self._workspace) as db:
            existing = backup_records.get_request_ids_by_fingerprint(db)
            missing = [record for record in requests.values() if record.fingerprint not in existing]
            backup_records.insert_request_records(db, sorted(missing, key=lambda record: record.request_id))

    def _restore_responses(self, requests: dict[str, RequestRecord], responses: dict[str, ResponseRecord]) -> None:
        with open_read_only(self._workspace) as db:
            request_ids = backup_records.get_request_ids_by_fingerprint(db)
            settled_ids = ledger.get_settled_request_ids(db)
        missing = [key for key in responses if request_ids[key] not in settled_ids]
        repairs = [key for key in missing if requests[key].kind == "repairs"]
        originals = [key for key in missing if requests[key].kind != "repairs"]
        for batch in (originals, repairs):  # a repair needs its dialogue in the store
            with open_transaction(self._workspace) as db:
                if batch is repairs:
                    backup_records.link_repair_turns(db, {request_ids[key]: requests[key] for key in batch})
                rows = [responses[key].response._replace(request_id=request_ids[key]) for key in batch]
                ledger.insert_responses(db, rows)
            response_parser.process_pending_responses(self._workspace)
        if missing:
            log.info("Restored %d responses from %s.", len(missing), self._directory)


def _read_segment(path: Path) -> BackupSegment | None:
    try:
        return BackupSegment.model_validate_json(path.read_bytes())
    except ValidationError:
        log.warning("Skipped the incomplete backup file %s.", path)
        return None
