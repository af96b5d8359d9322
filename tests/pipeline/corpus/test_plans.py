"""Scenes and roles, and the migration that backfills them."""

import duckdb
import pytest

from pipeline import export_data, import_files, list_dialogues, status, write_report
from pipeline.generation.request_builder import RequestBuilder
from pipeline.readers.scenes import read_scenes
from pipeline.store import plans, splits
from pipeline.store.connection import open_transaction
from pipeline.store.rows import Plan, Split
from prompts import Prompts
from vocab import bundled

PROMPT = """Write these 3 dialogues.
2|buying bread|customer, baker|plain||question|
4|a bad cold|patient, doctor|tired|story|statement|seafood
6|getting lost|tired, hungry visitor, local|plain||question|"""
BREAD = "Is the bread fresh?\nYes, it is."
COLD = "I have a cold.\nSince when?\nSince Monday.\nStay in bed."
LOST = "Where am I?\nIn the park.\nIs the station far?\nNot very.\nThank you.\nGood luck."


def get_roles(workspace):
    rows = [row for split in Split for row in splits.iter_dialogues_with_roles(workspace, split)]
    return {"\n".join(turns): bot_role for turns, bot_role in rows}


def read_format(workspace):
    with duckdb.connect(workspace.database, read_only=True) as connection:
        return connection.execute("SELECT value FROM settings WHERE name = 'format'").fetchone()[0]


def test_batch_plans_are_parsed():
    assert plans.parse_plans(PROMPT) == [
        Plan(2, "buying bread", "customer", "baker"),
        Plan(4, "a bad cold", "patient", "doctor"),
        Plan(6, "getting lost", "tired, hungry visitor", "local"),
    ]


@pytest.mark.parametrize(
    "prompt",
    [
        "Write a dialogue of 4 turns between A, a shy pet owner, and B, a vet. The topic is Dr. Lee's visit.\n"
        "What happens: nothing.",
        "Write a dialogue of 4 turns between A, a pet owner, and B, a vet. The topic is Dr. Lee's visit. "
        "A's style: shy.\nFirst A asks.",
    ],
)
def test_single_plan_is_parsed(prompt):
    assert plans.parse_plans(prompt) == [Plan(4, "Dr. Lee's visit", "pet owner", "vet")]


def test_plans_of_real_prompts_match_bundled_scenes():
    prompts = Prompts()
    builder = RequestBuilder(prompts, bundled())
    scenes = {(scene.topic, scene.user, scene.bot) for scene in read_scenes(prompts.scenes_path)}
    requests = [builder.build_request("dialogues", 1, 40), *map(builder.build_single_request, range(60))]
    parsed = [plan for request in requests for plan in plans.parse_plans(request.user)]
    assert len(parsed) == 100
    assert {plan[1:] for plan in parsed} <= scenes


@pytest.mark.parametrize(
    ("dialogues", "expected"),
    [
        ([BREAD, COLD, LOST], {BREAD: "baker", COLD: "doctor", LOST: "local"}),
        ([COLD, BREAD, LOST], {COLD: "baker", BREAD: "doctor", LOST: "local"}),
        ([BREAD, LOST], {BREAD: "baker", LOST: "local"}),
        ([BREAD, COLD, "Hi.\nHello.", LOST], {BREAD: "baker", COLD: "doctor", "Hi.\nHello.": None, LOST: "local"}),
        ([BREAD, "Hi.\nHello."], {BREAD: None, "Hi.\nHello.": None}),
        (["Hi.\n<bot> Hello.", BREAD, LOST], {BREAD: "doctor", LOST: "local"}),
    ],
)
def test_dialogues_align_by_index_or_turn_count(workspace, receive, dialogues, expected):
    receive("\n\n".join(dialogues), prompt=PROMPT)
    assert get_roles(workspace) == expected


def test_incomplete_last_dialogue_does_not_shift_plans(workspace, receive):
    receive(f"{BREAD}\n\n{COLD}\n\nWhere am I?\nIn th", prompt=PROMPT, finish_reason="length")
    assert get_roles(workspace) == {BREAD: "baker", COLD: "doctor"}


def test_imported_dialogue_has_no_role(workspace, jsonl):
    import_files(workspace, jsonl("a.jsonl", BREAD.split("\n")))
    assert get_roles(workspace) == {BREAD: None}


def test_format_1_is_read_unchanged_and_migrated_by_first_write(workspace, receive, tmp_path):
    receive(f"{BREAD}\n\n{LOST}", prompt=PROMPT)
    expected = (get_roles(workspace), status(workspace), list_dialogues(workspace, scene="bread"))
    assert expected[0] == {BREAD: "baker", LOST: "local"}
    with duckdb.connect(workspace.database) as connection:
        connection.execute("DROP TABLE plans; DROP TABLE curations; DROP TABLE revocations")
        connection.execute("UPDATE settings SET value = '1' WHERE name = 'format'")
    stored_bytes = workspace.database.read_bytes()
    assert (get_roles(workspace), status(workspace), list_dialogues(workspace, scene="bread")) == expected
    export_data(workspace, tmp_path / "rows.jsonl")
    assert "baker" in (tmp_path / "rows.jsonl").read_text()
    assert workspace.database.read_bytes() == stored_bytes

    with pytest.raises(ZeroDivisionError), open_transaction(workspace):
        raise ZeroDivisionError
    assert read_format(workspace) == "1"

    with open_transaction(workspace):
        pass
    assert read_format(workspace) == "2"
    assert (get_roles(workspace), status(workspace), list_dialogues(workspace, scene="bread")) == expected


def test_released_store_is_unchanged_by_migration(v1_workspace):
    expected = (status(v1_workspace), splits.summarize_corpus(v1_workspace), get_roles(v1_workspace))
    with open_transaction(v1_workspace):
        pass
    assert read_format(v1_workspace) == "2"
    assert (status(v1_workspace), splits.summarize_corpus(v1_workspace), get_roles(v1_workspace)) == expected


def test_scene_yield_divides_cost_and_ranks_lowest_first(workspace, receive, cli):
    rejected = COLD.replace("cold", "zorb")
    receive(f"{BREAD}\n\n{rejected}\n\n{LOST}", prompt=PROMPT)
    receive("1 I have a blip.", "repairs", turns=[[2, 0]])
    summary = status(workspace)
    worst, *others = summary.scenes
    assert (worst.scene, worst.dialogues, worst.kept, worst.tokens_per_usd) == ("a bad cold", 1, 0, 0)
    response_cost = summary.spent_by_kind["dialogues"] * len(rejected) / len(BREAD + rejected + LOST)
    assert worst.spent_usd == pytest.approx(response_cost + summary.spent_by_kind["repairs"], abs=1e-9)
    assert sum(scene.tokens for scene in others) == summary.dialogue_tokens
    assert sum(scene.spent_usd for scene in summary.scenes) == pytest.approx(summary.spent_usd, abs=2e-9)
    assert "a bad cold: 0 of 1 kept" in cli("status").stdout


def test_report_shows_scene_yield_as_text(workspace, receive, tmp_path):
    receive(BREAD, prompt="2|<b>bread</b>|customer, baker|")
    html = write_report(workspace, tmp_path / "report.html").read_text()
    assert "<td>&lt;b&gt;bread&lt;/b&gt;</td>" in html
    assert "1 of 1" in html
