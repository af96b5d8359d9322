import json
from random import Random

import pytest

from pipeline.chat.bot import Bot
from pipeline.cli.evaluate import list_scorecard_notes
from pipeline.corpus.importer import import_files
from pipeline.errors import PipelineError
from pipeline.evaluation.runner import evaluate
from pipeline.evaluation.scorecard import load_scorecard
from pipeline.evaluation.ssa import CONTROL_REPLY
from pipeline.runs import find_run
from tests.support.evaluation import NOUNS, fill_sheet
from vocab import bundled


def test_evaluate_saves_every_metric(workspace, add_run, dialogue_file, fast_sampling):
    # This list lacks the words that the model says, so they are OOV.
    spoken_words = {"good", "morning", "said", "bed", "know", "is", "you", "not"}
    wordlist = bundled().with_headwords(
        {word: forms for word, forms in bundled().headwords.items() if spoken_words.isdisjoint(forms)}
    )
    run = add_run(wordlist=wordlist.dumps(), forms=wordlist.forms)
    scorecard = evaluate(workspace, dialogues=dialogue_file)
    output = scorecard.as_json()
    assert output == json.loads((run.directory / "scorecard.json").read_bytes()) == load_scorecard(run).as_json()
    assert (output["reply_choice"]["n"], output["reply_choice"]["chance"], output["recall"]["n"]) == (40, 0.1, 108)
    assert output["off_list_mask_off"]["value"] > 0
    assert (output["ssa"], output["commonest_reply"]["n"], output["name_recall"]["n"]) == (None, 420, 50)
    assert "--write-sheet" in " ".join(list_scorecard_notes(scorecard))

    assert evaluate(workspace, short=True).metrics["reply_choice"] is None  # the workspace has no dialogues
    assert load_scorecard(run).as_json() == output  # the full scorecard is not replaced
    assert load_scorecard(add_run(step=151)) is None


def test_short_scorecard_generates_few_replies(workspace, add_run, monkeypatch, fast_sampling):
    add_run()
    chats = []
    reply = Bot.reply
    monkeypatch.setattr(Bot, "reply", lambda bot, turns, *a, **k: chats.append(turns) or reply(bot, turns, *a, **k))
    scorecard = evaluate(workspace, short=True)
    assert 0 < len(chats) <= 85
    assert "--judge" in " ".join(list_scorecard_notes(scorecard))


def test_eval_cli_writes_and_reads_a_sheet(cli, add_run, tmp_path):
    add_run()
    sheet_path = tmp_path / "sheet.csv"
    options = ("eval", "--short", "--chats", "tuning")
    output = cli.json(*options, "--write-sheet", sheet_path)
    label_count = fill_sheet(sheet_path, lambda reply: 1 if reply == CONTROL_REPLY else 2)
    assert (output["ssa"], output["about"]["unlabelled"]) == (None, label_count)
    lines = cli(*options, "--read-sheet", sheet_path, "--labeller", "Ada").stdout.splitlines()
    assert lines[1].split()[:2] == ["SSA", "100.0%"]
    assert "(control) 50.0%" in " ".join(lines[2].split())
    assert f"SSA is on the tuning chats. Labels by: Ada ({label_count})." in lines


def test_options_without_their_mode_are_rejected(cli, workspace):
    assert "Add --judge" in cli("eval", "--budget", 1, ok=False).stderr
    with pytest.raises(PipelineError, match="with --read-sheet"):
        evaluate(workspace, labeller="Ada")


def test_format_1_scorecard_loads_unchanged(v1_workspace):
    run = find_run(v1_workspace, "finished")
    expected = json.loads((run.directory / "scorecard.json").read_bytes())
    output = load_scorecard(run).as_json()
    assert expected.pop("about").items() <= output.pop("about").items()
    assert output == expected


def test_text_model_is_scored_on_held_out_text(workspace, add_run, tmp_path):
    add_run(stage="pretrain")
    rng = Random(0)
    (tmp_path / "text.md").write_text("\n\n".join(" ".join(rng.sample(NOUNS, 40)) for _ in range(300)), "utf-8")
    import_files(workspace, tmp_path / "text.md")
    metrics = evaluate(workspace).metrics
    assert list(metrics) == ["bits_per_byte"]
    assert metrics["bits_per_byte"].value > 4  # it was not trained on these words
    with pytest.raises(PipelineError, match="cannot chat"):
        evaluate(workspace, write_sheet=tmp_path / "sheet.csv")
