"""The keys of every command's `--json` output, as released in 0.2.0. Keys may be added, never renamed or removed."""

import json

import pytest

STATUS_KEYS = """
    spent_usd unconfirmed_usd spent_by_kind output_share replies tokens_per_usd headwords templates sentences
    template_dialogues passages dialogues_kept dialogues_rejected dialogue_tokens kept lost sources variety runs
"""
RUN_KEYS = """
    name preset params settings recipe device finished updated stage step val_loss val_bpb tokens seconds checkpoint
"""
SHORT_SCORECARD_KEYS = "reply_choice staying_on_topic recall needless_questions question_rate ends_by_itself about"
FULL_SCORECARD_KEYS = """
    reply_choice_equal_overlap margin_kept_under_noise recall_after_1 recall_after_4 recall_after_8 recall_memory_off
    recall_memory_off_after_1 recall_memory_off_after_4 recall_memory_off_after_8 off_list_mask_off
    distinct_replies bits_per_byte grammar_pairs
"""


@pytest.fixture
def text_path(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("I have a zither.")
    return path


def test_status_keys(trained_workspace, run_json, assert_has_keys):
    output = run_json(trained_workspace.directory, "status")
    assert_has_keys(output, STATUS_KEYS)
    assert_has_keys(output["spent_by_kind"], "dialogues sentences exchanges")
    assert_has_keys(output["kept"], "dialogues templates passages")
    assert_has_keys(output["kept"]["dialogues"], "clean")
    assert_has_keys(output["lost"], "dialogues templates passages")
    assert_has_keys(output["lost"]["dialogues"], "duplicate")
    assert "off the list" in output["lost"]["dialogues"]
    assert_has_keys(output["sources"], "api")
    assert_has_keys(
        output["variety"], "distinct_openers lengths commonest_length ten_or_more distinct_word_pairs list_used"
    )
    assert_has_keys(output["runs"][0], RUN_KEYS)


def test_generate_keys(trained_workspace, assert_has_keys):
    assert_has_keys(trained_workspace.outputs["generate"], STATUS_KEYS)


def test_generate_starter_keys(workspace, small_starter, run_json, assert_has_keys):
    output = run_json(workspace.root, "generate", "--starter", "--only", "dialogues")
    assert_has_keys(output, STATUS_KEYS)
    assert_has_keys(output["sources"], "starter")


def test_generate_dry_run_keys(workspace, run_json, assert_has_keys):
    output = run_json(workspace.root, "generate", "--budget", 1, "--dry-run")
    assert_has_keys(output, STATUS_KEYS)
    assert_has_keys(
        output["plan"],
        "to_spend_usd price starts_in_seconds shares requests tokens_per_usd dialogue_tokens minutes "
        "system_prompt user_prompt",
    )
    assert_has_keys(output["plan"]["price"], "input cached output")
    assert_has_keys(output["plan"]["shares"], "dialogues exchanges sentences")


def test_import_keys(trained_workspace, assert_has_keys):
    assert_has_keys(trained_workspace.outputs["import"], "read kept mended dropped text_lost rejected")


def test_import_remove_keys(workspace, text_path, run_json, assert_has_keys):
    run_json(workspace.root, "import", text_path)
    assert_has_keys(run_json(workspace.root, "import", "--remove", text_path), "removed")


def test_audit_vocab_keys(trained_workspace, run_json, assert_has_keys):
    output = run_json(trained_workspace.directory, "audit-vocab")
    assert_has_keys(output["rejected"][0], "word count example recovers")


def test_audit_vocab_file_keys(workspace, text_path, run_json, assert_has_keys):
    output = run_json(workspace.root, "audit-vocab", text_path)
    assert_has_keys(output, "rejected words coverage")
    assert_has_keys(output["rejected"][0], "word count example")


def test_audit_vocab_approve_keys(workspace, run_json, assert_has_keys):
    assert_has_keys(run_json(workspace.root, "audit-vocab", "--approve", "zither"), "approved recovered rejected")


def test_vocab_use_keys(workspace, run_json, assert_has_keys):
    output = run_json(workspace.root, "vocab", "use")
    assert_has_keys(output, "headwords added removed before after")
    assert_has_keys(output["before"], "dialogues templates sentences passages")
    assert_has_keys(output["after"], "dialogues templates sentences passages")


def test_vocab_show_keys(workspace, run_json, assert_has_keys):
    assert_has_keys(run_json(workspace.root, "vocab", "show"), "headwords words")


def test_presets_keys(run_json, assert_has_keys):
    output = run_json(None, "presets")
    assert_has_keys(output, "tiny small 16m")
    assert_has_keys(output["16m"], "layers width heads mlp vocab_size context rope_base norm_eps params training_bytes")


def test_train_keys(trained_workspace, assert_has_keys):
    output = trained_workspace.outputs["train"]
    assert_has_keys(output, RUN_KEYS)
    assert_has_keys(output["settings"], "corpus seed vocab_size minutes passes steps tokenizer")
    assert_has_keys(
        output["recipe"],
        "steps batch rate seconds warmup decay weight_decay dropout full_depth_at copying compiled seed",
    )


def test_eval_keys(v1_workspace, tmp_path, run_json, assert_has_keys):
    pairs_path = tmp_path / "pairs.jsonl"
    pairs_path.write_text(json.dumps({"sentence_good": "The dog runs.", "sentence_bad": "The dog run."}))
    output = run_json(v1_workspace.root, "eval", "--run", "finished", "--pairs", pairs_path)
    assert_has_keys(output, SHORT_SCORECARD_KEYS)
    assert_has_keys(output, FULL_SCORECARD_KEYS)
    assert_has_keys(output["about"], "model step val_loss held_out short seconds")
    assert_has_keys(output["ends_by_itself"], "label value low high n chance unit")
    assert output["ends_by_itself"]["unit"] == "share"


def test_eval_short_keys(trained_workspace, assert_has_keys):
    assert_has_keys(trained_workspace.outputs["eval"], SHORT_SCORECARD_KEYS)


@pytest.mark.parametrize(
    ("export_format", "released_keys"),
    [("hf", "out files"), ("gguf", "out files"), ("jsonl", "out rows"), ("parquet", "out rows")],
)
def test_export_keys(trained_workspace, tmp_path, run_json, assert_has_keys, export_format, released_keys):
    output_path = tmp_path / f"export.{export_format}"
    output = run_json(trained_workspace.directory, "export", "--format", export_format, "--out", output_path)
    assert_has_keys(output, released_keys)


def test_report_keys(trained_workspace, tmp_path, run_json, assert_has_keys):
    assert_has_keys(run_json(trained_workspace.directory, "report", "--out", tmp_path / "report.html"), "out")


def test_demo_keys(workspace, small_starter, run_json, assert_has_keys):
    output = run_json(workspace.root, "demo", "--preset", "tiny", "--minutes", 0.05)
    assert_has_keys(output, STATUS_KEYS)
    assert_has_keys(output, RUN_KEYS)
    assert_has_keys(output, "scorecard conversations")
    assert_has_keys(output["scorecard"], SHORT_SCORECARD_KEYS)
