"""Checks of the Host, Origin and Authorization headers, and the security headers of every response."""

import hmac
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.network import is_loopback_host
from pipeline.server.errors import ApiError

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    """`public_paths` are the static files, which contain no model data and require no API key."""

    def __init__(self, app: ASGIApp, api_key: str | None, public_paths: Collection[str]) -> None:
        self._app = app
        self._api_key = api_key
        self._public_paths = public_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        handler = self._app
        if scope["type"] == "http" and (error := self._find_error(scope["path"], Headers(scope=scope))):
            handler = error.to_response()
        await handler(scope, receive, send_with_headers)

    def _find_error(self, path: str, headers: Headers) -> ApiError | None:
        # DNS rebinding gives another site this origin, but not the API key.
        if not self._api_key and not _has_loopback_host(headers):
            message = (
                "Without an API key, the Host header must be localhost or 127.0.0.1. "
                "For another name, set PLAINCHAT_API_KEY and restart the server."
            )
            return ApiError(403, message, code="wrong_host")
        if path in self._public_paths:
            return None
        if _is_cross_origin(headers):
            return ApiError(403, "Cross-origin requests are not allowed.", code="wrong_origin")
        if self._api_key and not _has_bearer_token(headers, self._api_key):
            message = "The API key is missing or wrong. Send `Authorization: Bearer KEY`."
            return ApiError(401, message, code="invalid_api_key")
        return None


def _has_loopback_host(headers: Headers) -> bool:
    try:
        hostname = urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return False
    return is_loopback_host(hostname or "")


def _is_cross_origin(headers: Headers) -> bool:
    host = headers.get("host", "")
    if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
        return True
    return headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _has_bearer_token(headers: Headers, expected_token: str) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), expected_token.encode())
