"""`pipeline demo`."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from pipeline.cli.options import DirectoryOption, JsonOption
from pipeline.cli.output import format_command_line, print_json, stderr, stdout
from pipeline.workspace import Workspace
lazy from pipeline import Chat, Sampling, audit_vocab, evaluate, train
lazy from pipeline.cli.evaluate import print_scorecard
lazy from pipeline.cli.generate import load_starter
lazy from pipeline.cli.status import print_status
lazy from pipeline.cli.train import show_training_progress
lazy from pipeline.evaluation.ssa import load_chats

HELD_OUT_CHAT_COUNT = 5
SCRIPTED_TURNS = (
    "Hi! My name is Oksana.",
    "I have a chemistry test on Friday and I feel nervous.",
    "What should I do?",
    "Do you remember my name?",
    "Thanks. Bye!",
)
SCORING_SECONDS = 15  # of --minutes, reserved for the scorecard and the sample conversations
SHOWN_OOV_WORD_COUNT = 8


def run_demo_command(
    minutes: Annotated[float, typer.Option(help="Wall-clock limit in minutes for the whole demo.")] = 9.8,
    preset: Annotated[str, typer.Option(help="The model's size.")] = "1.5m",
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run every stage on the bundled, model-written starter text, with no API key and no network.

    Example: pipeline demo
    """
    start_time = time.monotonic()
    workspace = Workspace(directory)
    status = load_starter(workspace)
    if not as_json:
        print_status(status, as_json=False)
        oov_words = audit_vocab(workspace, top=SHOWN_OOV_WORD_COUNT)
        stdout.print("Rejected   " + ", ".join(f"{entry.word} ({entry.count})" for entry in oov_words))
    with show_training_progress() as on_step:
        reserved_seconds = time.monotonic() - start_time + SCORING_SECONDS
        run = train(workspace, preset, minutes=minutes, on_step=on_step, spent_seconds=reserved_seconds)
    with stderr.status("Scoring"):
        scorecard = evaluate(workspace, run.name, short=True)
        conversations = _sample_conversations(Chat.load(workspace, run.name, Sampling(seed=0)))
    if as_json:
        print_json(asdict(status) | run.to_dict() | {"scorecard": scorecard.as_json(), "conversations": conversations})
        return
    print_scorecard(scorecard)
    for conversation in conversations:
        stdout.print("".join(f"\nyou: {turn}\nbot: {reply}" for turn, reply in conversation))
    elapsed_minutes = (time.monotonic() - start_time) / 60
    stdout.print(f"\nDone in {elapsed_minutes:.1f} minutes. To chat: {format_command_line('chat', directory)}")


def _sample_conversations(chat: Chat) -> list[list[tuple[str, str]]]:
    """The replies to the first one-turn chats of the held-out test set, then to one scripted conversation."""
    held_out_scripts = [case.turns for case in load_chats() if len(case.turns) == 1][:HELD_OUT_CHAT_COUNT]
    conversations = []
    for script in (*held_out_scripts, SCRIPTED_TURNS):
        chat.reset()
        conversations.append([(turn, chat.say(turn)) for turn in script])
    return conversations
