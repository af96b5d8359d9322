import json

import duckdb
import pytest

from pipeline import PipelineError, export_data, import_files, remove_import, status


@pytest.fixture
def corpus(workspace, tmp_path):
    rows = [json.dumps({"dialog": [f"Number {index}?", "Yes."]}) for index in range(40)]
    (tmp_path / "dialogues.jsonl").write_text("\n".join(rows))
    (tmp_path / "passage.txt").write_text("The shop opens at nine.")
    import_files(workspace, [tmp_path / "dialogues.jsonl", tmp_path / "passage.txt"])
    return workspace


def test_dataset_has_one_file_per_kind_and_split(corpus, tmp_path, cli):
    directory = tmp_path / "dataset"
    assert cli.json("export", "--format", "dataset", "--out", directory)["rows"] == 41
    splits = {
        path.name: duckdb.read_parquet(str(path)).aggregate("split, count(*)").fetchall()
        for path in directory.glob("*.parquet")
    }
    assert splits == {
        "dialogues-train.parquet": [("train", 36)],
        "dialogues-validation.parquet": [("val", 4)],
        "passages-train.parquet": [("train", 1)],
    }
    card = (directory / "README.md").read_text()
    assert all(f"path: {name}\n" in card for name in splits)
    assert "`dialogues.jsonl` (imported): 40 rows" in card
    assert str(tmp_path) not in card


def test_dataset_opens_with_datasets_library(corpus, tmp_path):
    datasets = pytest.importorskip("datasets")
    export_data(corpus, tmp_path / "dataset", "dataset")
    loaded = datasets.load_dataset(str(tmp_path / "dataset"), cache_dir=tmp_path / "cache")
    assert loaded.num_rows == {"train": 36, "validation": 4}
    assert loaded["train"][0]["messages"][0] == {"role": "user", "content": "Number 0?"}


def test_new_export_replaces_only_its_own_files(corpus, tmp_path):
    directory = tmp_path / "dataset"
    export_data(corpus, directory, "dataset")
    (directory / "notes.txt").write_text("mine")
    remove_import(corpus, tmp_path / "passage.txt")
    assert export_data(corpus, directory, "dataset") == status(corpus).dialogues_kept
    assert not (directory / "passages-train.parquet").exists()
    assert (directory / "notes.txt").read_text() == "mine"

    (directory / "README.md").write_text("my card")
    with pytest.raises(PipelineError, match="--overwrite"):
        export_data(corpus, directory, "dataset")
    assert (directory / "README.md").read_text() == "my card"


@pytest.mark.parametrize("options", [{"format": "csv"}, {"kind": "poems"}])
def test_invalid_option_is_an_error(corpus, tmp_path, options):
    with pytest.raises(PipelineError, match="must be one of"):
        export_data(corpus, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
