"""The listening socket. A non-loopback address requires an API key."""

import asyncio
import logging
import socket
from ipaddress import ip_address
from typing import Self

import uvicorn

from pipeline.errors import PipelineError
from pipeline.network import is_loopback_host
from pipeline.server.sharing import format_base_url
lazy from pipeline.chat.bot import Bot
lazy from pipeline.chat.roles import DEFAULT_ROLE
lazy from pipeline.server.app import create_app

API_KEY_VARIABLE = "PLAINCHAT_API_KEY"
SHUTDOWN_TIMEOUT_SECONDS = 2  # for requests that are open at Ctrl-C


class Listener:
    """A bound socket. Create it before loading the model, so that an unusable address fails immediately."""

    def __init__(self, host: str = "127.0.0.1", port: int = 8000, api_key: str | None = None) -> None:
        self.api_key = (api_key or "").strip() or None
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise PipelineError(f"{API_KEY_VARIABLE} is not valid in an HTTP header. Use printable ASCII only.")
        try:
            # IPv4 sorts first, and is what most clients try for "localhost".
            family, _, _, _, socket_address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            self.address = str(socket_address[0])
            if not self.api_key and not is_loopback_host(self.address):
                raise PipelineError(
                    f"--host {host} is reachable from other machines, so it requires an API key. "
                    f"Set {API_KEY_VARIABLE} to a long secret, or omit --host."
                )
            self._socket = socket.create_server(socket_address, family=family)
        except (OSError, UnicodeError) as error:
            raise PipelineError(f"Cannot listen on {host}:{port}: {error}\nGive another --port or --host.") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # send each token without buffering
        self.port: int = self._socket.getsockname()[1]
        self._server: uvicorn.Server | None = None
        self._is_stopped = False

    @property
    def url(self) -> str:
        """The base URL for clients on this machine."""
        host = "localhost" if ip_address(self.address).is_unspecified else self.address
        return format_base_url(host, self.port)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def serve(self, bot: Bot, default_role: str | None = None) -> None:
        """Handle requests until Ctrl-C or `stop`."""
        app = create_app(bot, self.api_key, default_role or DEFAULT_ROLE)
        config = uvicorn.Config(app, ws="none", log_level="warning", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS)
        logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
        self._server = uvicorn.Server(config)
        self._server.should_exit = self._is_stopped
        self._server.run([self._socket])

    def stop(self) -> None:
        """End a `serve` call that runs in another thread."""
        self._is_stopped = True
        if self._server:
            self._server.should_exit = True


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """A log filter that drops the traceback of a request cancelled by Ctrl-C."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
