"""The slash commands of `pipeline chat`."""

import re
from collections.abc import Iterator

from pipeline.errors import PipelineError, format_error
lazy from pipeline.chat.session import Chat
lazy from vocab import normalize

COMMAND_HELP = (
    "/remember TEXT saves a note, /remember lists them, /forget [WORDS] deletes them, /reset starts a new chat."
)

_COMMAND = re.compile(r"/([a-z]+):?(?:\s+(.*))?", re.IGNORECASE)


def handle_line(chat: Chat, line: str) -> Iterator[str]:
    """The one-line answer to an input line, which is a command or a turn."""
    command = _COMMAND.fullmatch(normalize(line))
    if command is None:
        yield from chat.stream(line)
        return
    try:
        yield f"({_run_command(chat, command[1].lower(), command[2] or '')})"
    except (PipelineError, OSError) as error:
        yield f"({format_error(error)})"


def _run_command(chat: Chat, command: str, argument: str) -> str:
    match command:
        case "remember" if argument:
            return f"Remembered: {chat.remember(argument)}"
        case "remember":
            return f"Notes: {' | '.join(chat.notes) or 'none'}"
        case "forget":
            return f"Notes deleted: {chat.forget(argument)}. Notes left: {len(chat.notes)}."
        case "reset":
            chat.reset()
            return f"New chat. Notes kept: {len(chat.notes)}."
    return COMMAND_HELP
