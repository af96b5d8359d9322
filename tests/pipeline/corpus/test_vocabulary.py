"""Approvals, list options and the Oxford download."""

import pytest

from pipeline import (
    Backup,
    Endpoint,
    Order,
    PipelineError,
    Workspace,
    approve,
    find_unseen_words,
    preview,
    revoke_approvals,
    status,
    use_wordlist,
    wordlist,
)
from pipeline.store.splits import summarize_corpus
from tests.support.pdf import write_pdf
from vocab import bundled
from vocab.resources import load_core_words

TEXTBOOK_WORDS = ["be", "go", "good", "day", "have", "dog", "ladder", "zorb"]


def write_list(path, words):
    path.write_text("\n".join(words))
    return path


def test_revoke_restores_earlier_corpus(workspace, receive, cli):
    receive("I like zorbs.\nGood.\n\nI have a dog.\nNice.")
    original_summary = summarize_corpus(workspace)
    assert approve(workspace, ["Zorb", "dog"]).after["dialogues"] == 2
    result = cli.json("audit-vocab", "--revoke", "zorb", "--revoke", "dogs")
    assert (result["revoked"], result["lost"]) == (["zorb", "zorbs"], 1)
    assert summarize_corpus(workspace) == original_summary
    with pytest.raises(PipelineError, match="'cat' is not an approved word"):
        revoke_approvals(workspace, "cat")


def test_revoke_works_on_format_1(v1_workspace):
    assert "tubas" in revoke_approvals(v1_workspace, "tuba").removed
    assert status(v1_workspace).headwords == 5000


def test_backup_restores_latest_approval_state(workspace, tmp_path):
    backup_directory = tmp_path / "backup"
    approve(workspace, ["zorb", "blip"])
    Backup(workspace, backup_directory).save()
    revoke_approvals(workspace, ["zorb", "blip"])
    Backup(workspace, backup_directory).save()
    approve(workspace, "blip")
    Backup(workspace, backup_directory).save()
    restored = Workspace(tmp_path / "restored")
    Backup(restored, backup_directory)
    assert wordlist(restored).rejected("zorb blip") == wordlist(workspace).rejected("zorb blip") == ["zorb"]


def test_approving_unseen_word_warns(workspace, receive, cli):
    receive("I like lasagnola.\nGood.")
    words = ["lasagnola", "dog", "lasagnoal", "qqq"]
    assert find_unseen_words(workspace, words) == {"lasagnoal": "lasagnola", "qqq": None}
    assert "Did you mean 'lasagnola'?" in cli("audit-vocab", "--approve", "lasagnoal").stderr


@pytest.mark.parametrize("word", ["cat", "zorb", "dogs"])
def test_corpus_is_independent_of_order_of_approval_and_text(tmp_path, receive, word):
    """`cat` joins a slot class, and `zorb` completes a rewrite and an earlier template."""
    path = write_list(tmp_path / "list.txt", set(bundled().headwords) - {"cat"})
    summaries = []
    for approve_first in (True, False):
        workspace = Workspace(tmp_path / f"workspace-{approve_first}")
        use_wordlist(workspace, path)
        if approve_first:
            approve(workspace, word)
        receive("A blip?\nYes, it is a very long and good day for all of us.", target=workspace)
        receive("1 A zorb?", "repairs", turns=[[1, 0]], target=workspace)
        receive("I have a {pet}.\nMy zorb is {color}.\nI see {pet}s.\nI have a cat.", "sentences", target=workspace)
        if not approve_first:
            approve(workspace, word)
        summaries.append(summarize_corpus(workspace))
    assert summaries[0] == summaries[1]


def test_strict_adds_no_words(workspace, tmp_path, cli):
    path = write_list(tmp_path / "textbook.txt", TEXTBOOK_WORDS)
    assert use_wordlist(workspace, path).headwords == len({*TEXTBOOK_WORDS, *load_core_words()})
    assert cli.json("vocab", "use", path, "--strict")["headwords"] == len(TEXTBOOK_WORDS)
    assert wordlist(workspace).rejected("Dogs went whichever, Tom.") == ["whichever", "tom"]


def test_top_keeps_most_frequent_words(workspace, tmp_path):
    path = write_list(tmp_path / "textbook.txt", TEXTBOOK_WORDS)
    use_wordlist(workspace, path, top=6, strict=True)
    assert set(wordlist(workspace).headwords) == set(TEXTBOOK_WORDS) - {"ladder", "zorb"}
    assert use_wordlist(workspace, [], top=800, strict=True).headwords == 800
    assert wordlist(workspace).rejected("I think a man is in the house with the ladder.") == ["ladder"]


def test_yield_estimate_follows_word_list(workspace):
    order = Order(budget=1, endpoint=Endpoint("http://127.0.0.1:9", price="0.1,0.01,1"))
    estimates = []
    for top in (None, 2000, 800):
        use_wordlist(workspace, [], top=top)
        estimates.append(preview(workspace, order).tokens_per_usd)
    assert estimates[0] > estimates[1] > estimates[2] > 0
    assert estimates[2] < 0.75 * estimates[0]


@pytest.mark.parametrize("only", ["templates", "dialogues"])
def test_requests_can_be_planned_for_tiny_strict_list(workspace, tmp_path, only):
    use_wordlist(workspace, write_list(tmp_path / "textbook.txt", TEXTBOOK_WORDS), strict=True)
    order = Order(budget=1, endpoint=Endpoint("http://127.0.0.1:9", price="0.1,0.01,1"), only=only)
    if only == "templates":
        with pytest.raises(PipelineError, match="--only dialogues"):
            preview(workspace, order)
    else:
        assert "whichever" not in preview(workspace, order).user_prompt


def test_oxford_lists_are_downloaded_once(workspace, oxford_directory):
    use_wordlist(workspace, "oxford-5000")
    assert wordlist(workspace).rejected("dog ladder abolish") == []
    for path in oxford_directory.iterdir():
        path.unlink()
    use_wordlist(workspace, "oxford-3000")
    assert wordlist(workspace).rejected("dog ladder abolish") == ["abolish"]
    use_wordlist(workspace, "oxford-5000", level="A1")
    assert wordlist(workspace).rejected("dog ladder abolish") == ["ladder", "abolish"]


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "HTTP 404"), (b"<html>Sign in</html>", "not a complete PDF"), (b"%PDF-1.", "not a")]
)
def test_failed_download_explains_browser_steps(workspace, oxford_directory, content, cause):
    path = oxford_directory / "The_Oxford_5000.pdf"
    path.unlink()
    if content:
        path.write_bytes(content)
    message = rf"{cause}.*\nSave http.* with a browser.*vocab use The_Oxford_3000.pdf The_Oxford_5000.pdf"
    with pytest.raises(PipelineError, match=message):
        use_wordlist(workspace, "oxford-5000")
    assert status(workspace).headwords == 5000
    write_pdf(path, "abolish v. C1")
    use_wordlist(workspace, "oxford-5000")
    assert "abolish" in wordlist(workspace).headwords
