import json
import threading

import pytest

from pipeline import Backup, PipelineError, Workspace, approve, status, wordlist
from pipeline.generation import backup
from pipeline.store import splits
from tests.support.mock_api import MockCompletion, build_valid_text
from tests.support.processes import build_generate_args, wait_until


def test_backup_restores_text_repairs_approvals_and_spend(start_api, run_generation, workspace, tmp_path):
    api = start_api(
        lambda request: (
            build_valid_text(request) if request.repairs else build_valid_text(request).replace(".", " zorb.", 1)
        )
    )
    summary = run_generation(api, 0.2, requests=5, backup=tmp_path / "drive")
    assert summary.kept["dialogues"]["rewritten"] > 0
    approve(workspace, ["blip"])
    Backup(workspace, tmp_path / "drive").save()
    (tmp_path / "drive" / "paid-0.json").write_text('{"sent": [', encoding="utf-8")

    restored = Workspace(tmp_path / "fresh")
    for _ in range(2):
        Backup(restored, tmp_path / "drive")
        assert status(restored) == status(workspace)
    assert splits.summarize_corpus(restored) == splits.summarize_corpus(workspace)
    assert "blips" in wordlist(restored).forms


def test_backup_has_every_reservation_before_its_request_is_sent(start_api, cli, tmp_path):
    release = threading.Event()
    api = start_api(
        lambda request: MockCompletion(build_valid_text(request), release=release if request.index > 3 else None)
    )
    args = (*build_generate_args(api, 0.1), "--backup", tmp_path / "drive", "--model", "other")
    with cli.start(*args) as process:
        wait_until(lambda: len(api.requests) > 5)
        process.kill()
    release.set()
    summary = cli.json(*args, "--dir", tmp_path / "restored")
    assert api.bill <= summary["spent_usd"] <= 0.1
    assert summary["unconfirmed_usd"] > 0


def test_unwritable_backup_sends_nothing(start_api, run_generation, workspace, tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError

    monkeypatch.setattr(backup, "write_text_atomically", raise_permission_error)
    api = start_api()
    with pytest.raises(PipelineError, match="cannot write the backup"):
        run_generation(api, backup=tmp_path / "drive")
    assert not api.requests
    assert status(workspace).spent_usd == 0


def test_segment_keys_and_field_order_are_pinned(start_api, run_generation, tmp_path):
    api = start_api(lambda _: "Hi.\nHello.")
    run_generation(api, requests=1, keep_going=True, backup=tmp_path / "drive")
    segment = json.loads(max((tmp_path / "drive").iterdir()).read_bytes())
    assert list(segment) == ["sent", "landed", "approvals", "revocations", "curations"]
    [[fingerprint, *request_fields, _, _]] = segment["sent"]
    assert request_fields == [1, "dialogues", api.requests[0].user, []]
    [[response_fingerprint, response]] = segment["landed"]
    assert response_fingerprint == fingerprint
    assert response[1] == pytest.approx(api.bill * 1e9, abs=1)
    assert response[2:7] == [1200, "Hi.\nHello.", "stop", "deepseek-flash", "fp_loopback"]
    assert response[8:] == [0, 2]
