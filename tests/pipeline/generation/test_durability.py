"""Paid responses and their cost survive store errors and incomplete copies."""

import shutil

import duckdb
import pytest

from pipeline import PipelineError, Workspace, status
from pipeline.generation.ledger_writer import RECOVERY_FILE_NAME
from pipeline.store import ledger
from pipeline.store.connection import open_read_only, open_transaction


def insert_paid_request(workspace, kind="dialogues"):
    with open_transaction(workspace, defer_checkpoint=True) as db:
        request_id = ledger.get_next_request_id(db)
        ledger.insert_reservations(db, [ledger.Reservation(request_id, "api", kind, "", [], 10**9, 0)])
        ledger.insert_responses(db, [ledger.Response(request_id, 10**9, 0, "Hi.\nHello.", "stop")])


@pytest.mark.parametrize("error_count", [1, 1000])
def test_commit_error_loses_no_response(start_api, run_generation, workspace, monkeypatch, error_count):
    api = start_api(delay=0.1)
    insert_responses = ledger.insert_responses
    errors = [duckdb.OutOfMemoryException("Out of Memory Error")] * error_count

    def insert_or_raise(db, responses):
        if responses and errors:
            raise errors.pop()
        insert_responses(db, responses)

    monkeypatch.setattr(ledger, "insert_responses", insert_or_raise)
    with pytest.raises(PipelineError, match="Out of memory"):
        run_generation(api, 1)
    assert (workspace.root / RECOVERY_FILE_NAME).exists() == bool(errors)
    errors.clear()
    summary = run_generation(api, 0)
    assert summary.replies == len(api.requests) == 2
    assert summary.dialogues_kept == 80
    assert summary.spent_usd == pytest.approx(api.bill, abs=1e-7)
    assert not (workspace.root / RECOVERY_FILE_NAME).exists()


@pytest.mark.parametrize("has_earlier_checkpoint", [False, True])
def test_store_copied_without_wal_is_detected(start_api, run_generation, workspace, tmp_path, has_earlier_checkpoint):
    original = Workspace(tmp_path / "original")
    if has_earlier_checkpoint:
        insert_paid_request(original)
        with open_transaction(original):
            pass
    insert_paid_request(original)
    workspace.root.mkdir()
    shutil.copy(original.database, workspace.root)
    api = start_api()
    with pytest.raises(PipelineError, match=r"corpus\.duckdb\.wal is missing"):
        run_generation(api, 1)
    with pytest.raises(PipelineError, match=r"corpus\.duckdb\.wal is missing"):
        status(workspace)
    assert not api.requests
    shutil.copy(original.root / "corpus.duckdb.wal", workspace.root)
    assert status(workspace).spent_usd == 1 + has_earlier_checkpoint


def test_waiver_file_accepts_a_lost_wal_once(workspace):
    insert_paid_request(workspace)
    (workspace.root / "corpus.duckdb.wal").unlink()
    (workspace.root / "corpus.duckdb.no-wal").touch()
    assert status(workspace).spent_usd == 0
    insert_paid_request(workspace)
    assert status(workspace).spent_usd == 1
    assert not (workspace.root / "corpus.duckdb.no-wal").exists()


def test_other_request_kinds_count_as_spend_but_are_not_parsed(workspace):
    insert_paid_request(workspace, kind="labels")
    with open_read_only(workspace) as db:
        assert ledger.get_spend(db).by_kind == {"labels": 10**9}
        assert ledger.get_unparsed_responses(db, limit=10) == []


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT no_such_column FROM items", "A query on"),
        ("SET memory_limit = '8MB'; SELECT list(range) FROM range(50_000_000)", "Out of memory"),
    ],
)
def test_query_error_is_not_reported_as_damage(workspace, sql, expected):
    with pytest.raises(PipelineError, match=expected) as error, open_transaction(workspace) as db:
        db.fetch_all(sql)
    assert "damaged" not in str(error.value)
