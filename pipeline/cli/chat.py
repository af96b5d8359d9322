"""`pipeline chat` and `pipeline complete`."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.options import DirectoryOption, RunOption
from pipeline.cli.output import stderr
from pipeline.workspace import Workspace
lazy from pipeline.chat.bot import MAX_REPLY_TOKENS, MAX_TEXT_TOKENS, REPLY_SAMPLING, TEXT_SAMPLING, Bot
lazy from pipeline.chat.notes import NOTES_FILE
lazy from pipeline.chat.session import Chat
lazy from pipeline.cli.chat_commands import COMMAND_HELP, handle_line

TemperatureOption = Annotated[float | None, typer.Option(min=0, help="0 is greedy decoding; higher is more varied.")]
TopKOption = Annotated[int | None, typer.Option(min=0, help="Sample from this many most probable tokens; 0 for all.")]
TopPOption = Annotated[
    float | None, typer.Option(min=0, max=1, help="Sample from the most probable tokens that sum to this probability.")
]
SeedOption = Annotated[int | None, typer.Option(help="The same seed and input give the same output.")]
MaxTokensOption = Annotated[int | None, typer.Option(min=1, help="Stop after this many tokens.")]
WordlistOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Reply only with the words of this list.", show_default="the workspace's list"),
]


def run_chat_command(
    role: Annotated[str, typer.Option(help="The bot's role, such as doctor or waiter.")] = "friend",
    wordlist: WordlistOption = None,
    temperature: TemperatureOption = None,
    top_k: TopKOption = None,
    top_p: TopPOption = None,
    best_of: Annotated[
        int | None, typer.Option(min=1, help="Reply with the most probable of this many samples.")
    ] = None,
    seed: SeedOption = None,
    max_tokens: MaxTokensOption = None,
    run: RunOption = None,
    directory: DirectoryOption = None,
) -> None:
    """Chat with the model. With piped input, it prints one line for each input line.

    /remember TEXT saves a note for later chats, /forget deletes notes, /reset starts a new chat, and /quit exits.

    Example: echo "My tooth hurts." | pipeline chat --role dentist --seed 1
    """
    bot = load_bot(directory, run, wordlist)
    sampling = REPLY_SAMPLING.with_overrides(
        temperature=temperature, top_k=top_k, top_p=top_p, best_of=best_of, seed=seed
    )
    notes_file = Workspace(directory).root / NOTES_FILE
    chat = Chat(bot, sampling, max_tokens or MAX_REPLY_TOKENS, notes_file, role)
    for line in _read_input_lines("you> ", f"{COMMAND_HELP} /quit exits."):
        _print_stream(handle_line(chat, line), prefix="bot> " if sys.stdin.isatty() else "")


def run_complete_command(
    prompt: Annotated[str | None, typer.Argument(help="The start of the text. Without it, one prompt a line.")] = None,
    temperature: TemperatureOption = None,
    top_k: TopKOption = None,
    top_p: TopPOption = None,
    seed: SeedOption = None,
    max_tokens: MaxTokensOption = None,
    run: RunOption = None,
    directory: DirectoryOption = None,
) -> None:
    """Continue a text. It prints the prompt and its continuation.

    Example: pipeline complete "In the morning" --temperature 0.7 --max-tokens 50
    """
    bot = load_bot(directory, run)
    sampling = TEXT_SAMPLING.with_overrides(temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
    prompts = _read_input_lines("prompt> ", "Type the start of a text. /quit exits.") if prompt is None else [prompt]
    for text in prompts:
        _print_stream(bot.complete(text, sampling, max_tokens or MAX_TEXT_TOKENS), prefix=text.rstrip(" "))


def load_bot(directory: Path | None, run: str | None, wordlist: Path | None = None) -> Bot:
    """Load a run's model, and print which it is."""
    with stderr.status("Loading the model"):
        bot = Bot.load(Workspace(directory), run, wordlist)
    stderr.print(str(bot))
    return bot


def _read_input_lines(prompt: str, greeting: str) -> Iterator[str]:
    """The lines of standard input, up to /quit. The greeting and the prompt are printed only on a terminal."""
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        stderr.print(greeting, style="dim")
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` line editing and history; Windows has its own)
    elif isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    with suppress(EOFError):
        while (line := input(prompt if is_interactive else "")).strip().lower() not in ("/quit", "/exit"):
            yield line.rstrip("\r")
    if is_interactive:
        print()  # Ctrl-D leaves the cursor after the prompt


def _print_stream(pieces: Iterable[str], prefix: str) -> None:
    print(prefix, end="", flush=True)
    for piece in pieces:
        print(piece, end="", flush=True)
    print(flush=True)
