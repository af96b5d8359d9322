"""`pipeline serve`."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer
lazy import segno

from pipeline.cli.chat import WordlistOption, load_bot
from pipeline.cli.options import DirectoryOption, RunOption
lazy from pipeline.chat.roles import validate_role
lazy from pipeline.server.listener import API_KEY_VARIABLE, Listener
lazy from pipeline.server.sharing import build_share_urls

HostOption = Annotated[
    str, typer.Option(help="The address to listen on. A non-loopback one requires a key in $PLAINCHAT_API_KEY.")
]


def run_serve_command(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The TCP port; 0 selects a free one.")] = 8000,
    host: HostOption = "127.0.0.1",
    role: Annotated[str, typer.Option(help="The bot's default role, such as doctor or waiter.")] = "friend",
    wordlist: WordlistOption = None,
    run: RunOption = None,
    directory: DirectoryOption = None,
) -> None:
    """Serve a web page to chat with the model and inspect it, and an OpenAI-compatible API under /v1.

    With a non-loopback --host, it prints a link and a QR code for other devices.

    Example: pipeline serve --port 8000
    """
    with Listener(host, port, os.environ.get(API_KEY_VARIABLE)) as listener:
        bot = load_bot(directory, run, wordlist)
        role = validate_role(role, bot.roles)
        print(f"Page: {listener.url}\nAPI:  {listener.url}/v1")
        if listener.api_key:
            print_share_links(build_share_urls(listener.address, listener.port, listener.api_key))
        sys.stdout.flush()
        listener.serve(bot, role)


def print_share_links(urls: Sequence[str]) -> None:
    """Print each URL on one unwrapped line, and a QR code of the first."""
    if not urls:
        return
    print("Link for other devices. It contains the API key, so anyone who has it can use the model:")
    for url in urls:
        print(f"  {url}")
    segno.make_qr(urls[0]).terminal(compact=True)
