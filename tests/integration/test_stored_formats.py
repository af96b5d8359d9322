"""Format 1 as written today: the keys of every stored file, and the hashes and seeds that stored data depends on.

The literals are those of version 0.2.0. Keys may be added. Any other change needs a migration, not a new literal.
"""

import hashlib
import json
import re
import shutil
import signal

import duckdb
import numpy as np
import pytest
from safetensors import safe_open

import pipeline

MODEL_TENSORS = {
    "embedding.weight",
    "norm.weight",
    "blocks.N.attention_norm.weight",
    "blocks.N.attention.qkv.weight",
    "blocks.N.attention.q_norm.weight",
    "blocks.N.attention.k_norm.weight",
    "blocks.N.attention.out.weight",
    "blocks.N.mlp_norm.weight",
    "blocks.N.mlp.gate_up.weight",
    "blocks.N.mlp.down.weight",
}
SQL_COLUMNS = {
    "settings": "name value",
    "approvals": "word",
    "requests": "id source kind prompt turns reserved sent_at",
    "replies": """
        request cost output_cost content finish_reason model system_fingerprint input_tokens cached_tokens output_tokens
    """,
    "items": "id source request kind text filtered side keys duplicate_of may_cut",
    "rewrites": "item turn request text",
    "parsed": "request",
    "losses": "request reason",
    "verdicts": "item reason text tokens rejected blockers",
    "bad_turns": "item turn text words",
    "expansions": "item kind side rank key text",
    "judged": "id source request kind side filtered original reason text tokens rejected blockers",
    "ledger": "id kind cost output_cost answered confirmed",
}
WORDLIST_KEYS = "headwords names countries languages other_names"


def read_json(path):
    return json.loads(path.read_bytes())


def read_safetensors_header(path):
    """Return the tensor names, with N for each block index, and the JSON metadata."""
    with safe_open(path, "numpy") as file:
        stored_names = file.keys()
        names = {re.sub(r"blocks\.\d+", "blocks.N", name) for name in stored_names}
        return names, json.loads(file.metadata()["facts"])


def query_store(workspace_directory, sql, *parameters):
    with duckdb.connect(workspace_directory / "corpus.duckdb", read_only=True) as connection:
        return connection.execute(sql, parameters).fetchall()


def write_dialogues(path, dialogues):
    path.write_text("\n".join(json.dumps({"dialog": turns}) for turns in dialogues))
    return path


def test_checkpoint_config_keys(trained_workspace, assert_has_keys):
    config = read_json(trained_workspace.run_directory / "checkpoint" / "config.json")
    assert_has_keys(config, "format held_to_list model")
    assert_has_keys(config["model"], "layers width heads mlp vocab_size context rope_base norm_eps")
    assert config["format"] == 1


def test_checkpoint_tensor_names_and_metadata(trained_workspace, assert_has_keys):
    names, metadata = read_safetensors_header(trained_workspace.run_directory / "checkpoint" / "model.safetensors")
    assert names == MODEL_TENSORS
    assert_has_keys(metadata, "stage step val_loss val_bpb reads_history tokenizer")
    assert metadata["stage"] == "sft"


def test_checkpoint_wordlist_keys(trained_workspace, assert_has_keys):
    record = read_json(trained_workspace.run_directory / "checkpoint" / "wordlist.json")
    assert_has_keys(record, "wordlist forms")
    assert_has_keys(json.loads(record["wordlist"]), WORDLIST_KEYS)


def test_tokenizer_special_token_ids(trained_workspace):
    tokenizer = read_json(trained_workspace.run_directory / "checkpoint" / "tokenizer.json")
    special_tokens = [(token["id"], token["content"]) for token in tokenizer["added_tokens"]]
    assert special_tokens[:4] == [(0, "<eos>"), (1, "<user>"), (2, "<bot>"), (3, "<memory>")]


def test_run_record_keys(trained_workspace, assert_has_keys):
    record = read_json(trained_workspace.run_directory / "run.json")
    assert_has_keys(
        record,
        "preset params settings recipe device finished updated stage step val_loss val_bpb tokens seconds history",
    )
    assert_has_keys(record["settings"], "corpus seed vocab_size minutes passes steps tokenizer")
    assert_has_keys(
        record["recipe"],
        "steps batch rate seconds warmup decay weight_decay dropout full_depth_at copying compiled seed",
    )
    assert_has_keys(record["history"][0], "stage step tokens seconds train_loss val_loss")
    assert {point["stage"] for point in record["history"]} == {"pretrain", "sft"}


def test_resume_state_tensor_names_and_metadata(trained_workspace, workspace, assert_has_keys):
    def interrupt_after_validation(step):
        if step.val_loss is not None:
            signal.raise_signal(signal.SIGINT)

    shutil.copytree(trained_workspace.directory, workspace.root)
    with pytest.raises(KeyboardInterrupt):
        pipeline.train(workspace, "tiny", steps=20, name="stopped", device="cpu", on_step=interrupt_after_validation)
    names, metadata = read_safetensors_header(workspace.root / "runs" / "stopped" / "resume.safetensors")

    matrices = {name for name in MODEL_TENSORS if "norm" not in name}
    expected_names = {f"{prefix}/{name}" for prefix in ("weights", "average", "best") for name in MODEL_TENSORS}
    expected_names |= {f"optimizer/{name}/{key}" for name in MODEL_TENSORS for key in ("mean", "square", "steps")}
    expected_names |= {f"optimizer/{name}/{key}" for name in matrices for key in ("basis", "covariance")}
    assert names == expected_names

    assert_has_keys(metadata, "tally scaler")
    progress = metadata["tally"]
    assert_has_keys(progress, "grows stage place tokens seconds lead_in done losses validations best")
    assert_has_keys(progress["place"], "block row")
    for step_record in (progress["validations"][0], progress["best"]):
        assert_has_keys(step_record, "stage step tokens seconds done loss val_loss val_bpb")


def test_scorecard_keys(trained_workspace, assert_has_keys):
    scorecard = read_json(trained_workspace.run_directory / "scorecard.json")
    assert_has_keys(scorecard, "reply_choice staying_on_topic recall needless_questions question_rate ends_by_itself")
    assert_has_keys(scorecard["about"], "model step val_loss held_out short seconds")
    assert_has_keys(scorecard["ends_by_itself"], "label value low high n chance unit")


def test_token_cache_paths_and_dtype(trained_workspace):
    run_directory = trained_workspace.run_directory
    settings = read_json(run_directory / "run.json")["settings"]
    _, metadata = read_safetensors_header(run_directory / "checkpoint" / "model.safetensors")
    cache_directory = trained_workspace.directory / "tokens" / settings["corpus"]
    tokenizer = pipeline.Tokenizer.load(cache_directory / f"tokenizer-{settings['vocab_size']}.json")
    suffix = f"train-{metadata['tokenizer'][:16]}.bin"
    assert (cache_directory / f"sentences-{suffix}").is_file()
    token_ids = np.fromfile(cache_directory / f"passages-{suffix}", np.uint16).tolist()
    assert token_ids == [*tokenizer.encode((trained_workspace.root / "passage.txt").read_text()), 0]


def test_diversity_cache_keys(v1_workspace, assert_has_keys):
    pipeline.status(v1_workspace)
    cache = read_json(v1_workspace.root / "variety.json")
    metrics = cache["578067912099690185836 3273991028"]  # the hashes of the dialogues and of the word list
    assert_has_keys(metrics, "distinct_openers lengths commonest_length ten_or_more distinct_word_pairs list_used")
    assert metrics["lengths"] == [[2, 1], [4, 5], [6, 58]]


def test_backup_records_match_released_backup(v1_workspace, tmp_path, assert_has_keys):
    """Records are positional, and are identified by a hash. Repairs refer to dialogues by deduplication key."""
    pipeline.Backup(v1_workspace, tmp_path / "new-backup").save()
    [released] = map(read_json, (tmp_path / "backup").glob("paid-*.json"))
    [actual] = map(read_json, (tmp_path / "new-backup").glob("paid-*.json"))
    assert_has_keys(actual, "sent landed approvals")
    assert actual["approvals"] == released["approvals"]

    requests = {record[0]: record for record in actual["sent"]}
    assert "7dccb0c702a4edc667a64bf939001aa6" in requests
    assert {record[2] for record in released["sent"]} == {"dialogues", "sentences", "exchanges", "repairs"}
    for record in released["sent"]:
        assert requests[record[0]][: len(record)] == record

    responses = dict(actual["landed"])
    for request_hash, fields in released["landed"]:
        assert responses[request_hash][: len(fields)] == fields


@pytest.mark.parametrize("table", SQL_COLUMNS)
def test_sql_columns(trained_workspace, table):
    actual_columns = [row[0] for row in query_store(trained_workspace.directory, f"DESCRIBE {table}")]
    released_columns = SQL_COLUMNS[table].split()
    assert [column for column in actual_columns if column in released_columns] == released_columns


@pytest.mark.parametrize(
    ("table", "column", "released_values"),
    [
        ("requests", "source", {"api"}),
        ("requests", "kind", {"dialogues", "sentences", "exchanges"}),
        ("items", "kind", {"dialogues", "sentences", "exchanges", "passages"}),
        ("items", "side", {"train", "val"}),
        ("expansions", "kind", {"sentences", "exchanges"}),
        ("verdicts", "reason", {"clean", "duplicate", "off the list"}),
    ],
)
def test_sql_enumeration_values(trained_workspace, table, column, released_values):
    rows = query_store(trained_workspace.directory, f"SELECT DISTINCT {column} FROM {table}")
    assert released_values <= {value for (value,) in rows}


def test_store_settings(workspace, assert_has_keys):
    pipeline.use_wordlist(workspace, [])
    settings = dict(query_store(workspace.root, "SELECT name, value FROM settings"))
    assert settings["format"] == "2"
    assert_has_keys(json.loads(settings["wordlist"]), WORDLIST_KEYS)


def test_export_signatures(trained_workspace, tmp_path):
    """An export replaces only a file that has its signature, so earlier exports depend on these strings."""
    workspace = pipeline.Workspace(trained_workspace.directory)
    pipeline.export_model(workspace, tmp_path / "model.gguf", "gguf")
    pipeline.write_report(workspace, tmp_path / "report.html")
    assert b"Exported by plainchat" in (tmp_path / "model.gguf").read_bytes()
    assert (tmp_path / "Modelfile").read_text().startswith("# Exported by plainchat for model.gguf.")
    assert '<meta name="generator" content="plainchat">' in (tmp_path / "report.html").read_text()


def test_deduplication_keys(workspace, tmp_path):
    dialogues = [
        ["Hello!", "Hi."],
        ["Where is the bank?", "It's next to the station.", "Thank you.", "Not at all."] * 2,
    ]
    (tmp_path / "passage.txt").write_text("The shop opens at nine.")
    pipeline.import_files(workspace, write_dialogues(tmp_path / "dialogues.jsonl", dialogues))
    pipeline.import_files(workspace, tmp_path / "passage.txt")
    [short_keys, long_keys, passage_keys] = [
        keys for (keys,) in query_store(workspace.root, "SELECT keys FROM items ORDER BY id")
    ]
    assert short_keys == [16515594211456665844, 8953964233770575740]
    assert long_keys == [
        9431963270220157714,
        845272511763749535,
        12624690828651373874,
        1452850455086836526,
        9217231239291686771,
        11792711055549472402,
        15577645769528642325,
        18251736456787689952,
        3536863585782543739,
        4265395535700361390,
        1692790467673775413,
        2963805501855035071,
    ]
    assert passage_keys == [7433429543883961536]


def test_split_assignment(workspace, tmp_path):
    dialogues = [[f"Number {index}?", "Yes."] for index in range(100)]
    pipeline.import_files(workspace, write_dialogues(tmp_path / "dialogues.jsonl", dialogues))
    splits = [split for (split,) in query_store(workspace.root, "SELECT side FROM items ORDER BY id")]
    validation_indices = [index for index, split in enumerate(splits) if split == "val"]
    assert validation_indices == [2, 12, 24, 30, 54, 65, 83, 85]


@pytest.mark.parametrize(
    ("template", "expected_expansions"),
    [
        (
            "I like {season} more than {weekday}.",
            [
                (1, 14119949718778046862, "I like summer more than Wednesday."),
                (2, 11087864831412038252, "I like spring more than Friday."),
                (3, 4460435960312616926, "I like winter more than Wednesday."),
            ],
        ),
        (
            "I am free on {weekday}.\nThen we can meet on {weekday}.",
            [
                (1, 17296338037989657727, "I am free on Thursday.\nThen we can meet on Thursday."),
                (2, 1849564267563847185, "I am free on Tuesday.\nThen we can meet on Tuesday."),
                (3, 15093529034846116970, "I am free on Saturday.\nThen we can meet on Saturday."),
            ],
        ),
    ],
)
def test_template_expansion_order_and_keys(trained_workspace, template, expected_expansions):
    sql = """
        SELECT rank, key, expansions.text FROM expansions JOIN items ON id = item
        WHERE items.text = ? ORDER BY rank LIMIT 3
    """
    expansions = query_store(trained_workspace.directory, sql, template)
    assert expansions == expected_expansions


def test_corpus_and_tokenizer_fingerprints(v1_workspace):
    """A new run on the stored corpus and cached tokenizer must record the same fingerprints as the stored runs."""
    shutil.rmtree(v1_workspace.root / "runs")
    run = pipeline.train(v1_workspace, "mini", steps=2, device="cpu")
    _, metadata = read_safetensors_header(run.checkpoint / "model.safetensors")
    assert read_json(run.checkpoint.parent / "run.json")["settings"]["corpus"] == "eb9b5027b866d3fb"
    assert metadata["tokenizer"] == "df2bd8e8d8c80e47a635e9aad61600c5b512823e668f6dad3d4a844119c3ec73"


def test_request_plan_seed(workspace, tmp_path, run_json):
    """A request's number seeds its plan, so a workspace does not repeat the plans that it has paid for."""
    prompts_directory = tmp_path / "prompts"
    prompts_directory.mkdir()
    tables = [f'[{group}]\nany = [1, "any"]' for group in ("moods", "events", "openings", "sentences", "recalls")]
    tables.append("[facts]\njob = [1]")
    tables.append("[lengths]\n2 = [1]\n4 = [1]\n6 = [1]\n8 = [1]\n10 = [1]")
    (prompts_directory / "parts.toml").write_text("\n".join(tables))
    options = ["--budget", 1, "--only", "dialogues", "--prompts", prompts_directory, "--dry-run"]
    prompt = run_json(workspace.root, "generate", *options)["plan"]["user_prompt"]
    planned_lengths = [int(length) for length in re.findall(r"^(\d+)\|", prompt, re.MULTILINE)]
    assert planned_lengths[:10] == [2, 2, 8, 8, 2, 8, 8, 10, 2, 10]


def test_training_data_order(v1_workspace):
    """A resume state stores only a position in the data, so a seed must keep giving the same batches."""
    tokenizer = pipeline.Tokenizer.load(v1_workspace.root / "runs" / "finished" / "checkpoint" / "tokenizer.json")
    texts = [f"Number {index} is here. " * (1 + index % 5) for index in range(40)]
    dataset = pipeline.TextDataset.from_texts(texts, window=32, tokenizer=tokenizer)
    train_dataset, validation_dataset = dataset.split(0.1)
    config = pipeline.Config(layers=1, width=16, heads=2, vocab_size=tokenizer.vocab_size, context=32)
    recipe = pipeline.Recipe(steps=3, batch=128, rate=0.01, seed=1)
    digest = hashlib.sha256()

    def record_batch(module, inputs):
        if module.training:
            digest.update(str(inputs[0].tolist()).encode())

    model = pipeline.GPT(config)
    model.embedding.register_forward_pre_hook(record_batch)
    pipeline.Trainer(model, train_dataset, validation_dataset, recipe, device="cpu").run()
    assert digest.hexdigest()[:16] == "623e7b06517b9d40"
