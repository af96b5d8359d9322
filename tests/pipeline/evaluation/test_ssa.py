import csv
import io
from collections import Counter

import pytest

from pipeline.errors import PipelineError
from pipeline.evaluation.labels import Label, LabelItem, load_labels, load_rubric, save_labels
from pipeline.evaluation.sheets import read_sheet, write_sheet
from pipeline.evaluation.ssa import CHAT_KINDS, CONTROL_REPLY, SsaChat, find_unlabelled, load_chats, score_ssa
from pipeline.workspace import Workspace

CHATS = [SsaChat(kind, (f"I am at the café, {kind}.",)) for kind in CHAT_KINDS]
REPLIES = ['Specific, "quoted"; yes.', "Specific.", "Generic.", "Wrong."]
LABEL_BY_PREFIX = {"Bot: Specific": "2", "Bot: Generic": "1", "Bot: Wrong": "0", "Bot: I see": "1"}


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def format_rows(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def sheet_path(tmp_path):
    return tmp_path / "sheet.csv"


@pytest.fixture
def filled_rows(workspace, sheet_path):
    """The header and the labelled rows."""
    write_sheet(workspace, sheet_path, find_unlabelled(workspace, CHATS, [REPLIES]))
    header, *rows = [row for row in read_rows(sheet_path) if len(row) == 4]
    for row in rows:
        [row[3]] = [label for prefix, label in LABEL_BY_PREFIX.items() if row[2].startswith(prefix)]
    return [header, *rows]


def test_chat_sets_are_disjoint_and_cover_every_kind():
    test_chats, tuning_chats = load_chats(), load_chats("tuning")
    assert len(test_chats) >= 400
    assert {chat.turns for chat in test_chats}.isdisjoint(chat.turns for chat in tuning_chats)
    for chats in (test_chats, tuning_chats, load_chats(count=100)):
        assert {chat.kind for chat in chats} == set(CHAT_KINDS)
        assert all(len(chat.turns) % 2 for chat in chats)


def test_sheet_is_blind_deduplicated_and_omits_cached_labels(workspace, sheet_path):
    chats = load_chats("tuning")
    first, second = ["First."] * len(chats), ["Second."] * len(chats)
    save_labels(workspace, {LabelItem(chats[0].turns, "First."): Label.SENSIBLE}, "someone")
    items = find_unlabelled(workspace, chats, [first, second, first])
    assert items == find_unlabelled(workspace, chats, [second, first])
    assert len(items) == 3 * len(chats) - 1
    leading_replies = {item.turns: item.reply for item in reversed(items)}
    assert min(Counter(leading_replies.values())[reply] for reply in ("First.", "Second.", CONTROL_REPLY)) > 40
    write_sheet(workspace, sheet_path, items)
    assert read_rows(sheet_path)[0] == [load_rubric().splitlines()[0]]


def test_sheet_has_no_formula_under_either_separator(workspace, sheet_path):
    write_sheet(workspace, sheet_path, find_unlabelled(workspace, CHATS, [["=1+1", "a;=1+1", "a\n@b", "a\t-1"]]))
    text = sheet_path.read_text("utf-8-sig")
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_write_sheet_keeps_an_existing_file(workspace, sheet_path):
    sheet_path.write_text("mine")
    with pytest.raises(PipelineError, match="already exists"):
        write_sheet(workspace, sheet_path, [])
    assert sheet_path.read_text() == "mine"


SAVED_FORMATS = {
    "rubric_kept": lambda rows: format_rows([*([line] for line in load_rubric().splitlines()), [], *rows]).encode(),
    "excel_utf8": lambda rows: format_rows([["Rubric", "", "", ""], *rows, [""] * 4]).encode("utf-8-sig"),
    "semicolon_cp1252": lambda rows: ("sep=;\r\n" + format_rows(rows, delimiter=";")).encode("cp1252"),
    "tabs_and_cr": lambda rows: format_rows(rows, delimiter="\t", lineterminator="\r").encode(),
    "reordered": lambda rows: format_rows([["note", *row[::-1]] for row in [rows[0], *rows[:0:-1]]]).encode(),
    "floats": lambda rows: ("ID, Label\n" + "".join(f"{row[0]}, {row[3]}.0\n" for row in rows[1:])).encode(),
    "fenced": lambda rows: f"Here it is:\n```csv\n{format_rows(rows)}```\n".encode(),
    "markdown": lambda rows: "".join(
        f"| {row[0]} | {row[3]} |\n" for row in [rows[0], ["---"] * 4, *rows[1:]]
    ).encode(),
}


@pytest.mark.parametrize("saved_format", SAVED_FORMATS)
def test_saved_sheet_gives_the_expected_scores(workspace, sheet_path, filled_rows, saved_format):
    sheet_path.write_bytes(SAVED_FORMATS[saved_format](filled_rows))
    assert read_sheet(workspace, sheet_path, "Ada") == 8
    assert {record.labeller for record in load_labels(workspace).values()} == {"Ada"}
    metrics = score_ssa(workspace, CHATS, REPLIES, bare_replies=[CONTROL_REPLY] * 4)
    assert {key: metric.value for key, metric in metrics.items()} == {
        "ssa": 0.625,
        "ssa_control": 0.5,
        "ssa_bare": 0.5,
        "sensible": 0.75,
        "specific": 0.5,
        "sensible_first_turn": 1,
        "sensible_follow_up": 1,
        "sensible_subject_change": 1,
        "sensible_context_dependent": 0,
        "commonest_reply": 0.25,
    }


def test_constant_reply_is_not_specific_and_is_the_commonest(workspace, sheet_path, filled_rows):
    sheet_path.write_text(format_rows(filled_rows))
    read_sheet(workspace, sheet_path)
    metrics = score_ssa(workspace, CHATS, [CONTROL_REPLY] * 4)
    assert (metrics["specific"].value, metrics["commonest_reply"].value) == (0, 1)
    assert metrics["ssa"].value == metrics["ssa_control"].value


@pytest.mark.parametrize("skipped_reply", ["Bot: Wrong.", f"Bot: {CONTROL_REPLY}"])
def test_partly_labelled_replies_get_no_score(workspace, sheet_path, filled_rows, skipped_reply):
    next(row for row in filled_rows if row[2] == skipped_reply)[3] = ""
    sheet_path.write_text(format_rows(filled_rows))
    assert read_sheet(workspace, sheet_path) == 7
    assert score_ssa(workspace, CHATS, REPLIES)["ssa"] is None
    assert len(find_unlabelled(workspace, CHATS, [REPLIES])) == 1


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda rows: format_rows([*rows, [rows[1][0], "", "", "3"]]).encode(), "line 10: the label is '3'"),
        (lambda rows: format_rows([*rows, [rows[1][0], "", "", (int(rows[1][3]) + 1) % 3]]).encode(), "another label"),
        (lambda rows: format_rows([rows[0], *(row[:3] for row in rows[1:])]).encode(), "has no labels"),
        (lambda rows: format_rows(rows).encode("utf-16"), r"save as CSV \(UTF-8\)"),
    ],
)
def test_invalid_sheet_stores_nothing(workspace, sheet_path, filled_rows, corrupt, message):
    sheet_path.write_bytes(corrupt(filled_rows))
    with pytest.raises(PipelineError, match=message):
        read_sheet(workspace, sheet_path)
    assert not load_labels(workspace)


def test_sheet_of_another_workspace_is_rejected(tmp_path, sheet_path, filled_rows):
    sheet_path.write_text(format_rows(filled_rows))
    with pytest.raises(PipelineError, match="workspace that wrote it"):
        read_sheet(Workspace(tmp_path / "other"), sheet_path)


def test_sheet_edited_in_place_is_read(workspace, sheet_path, filled_rows):
    text = sheet_path.read_text("utf-8")
    sheet_path.write_text(text.replace(",\n", ",1\n"), "utf-8")
    assert read_sheet(workspace, sheet_path) == 8
