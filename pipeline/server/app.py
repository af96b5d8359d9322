"""The ASGI application: the API routes, the page's static files, and the error handler."""

from importlib.resources import files
from pathlib import PurePath
from typing import NamedTuple

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from model.errors import ModelError
from pipeline.chat.bot import Bot
from pipeline.chat.roles import DEFAULT_ROLE
from pipeline.errors import PipelineError
from pipeline.server import inspection_routes, openai_routes
from pipeline.server.errors import ApiError
from pipeline.server.security import SecurityMiddleware
from pipeline.server.worker import ModelWorker

# `mimetypes` reads the system's table, which on Windows is often wrong for JavaScript.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class StaticFile(NamedTuple):
    content: bytes
    media_type: str


def create_app(bot: Bot, api_key: str | None = None, default_role: str = DEFAULT_ROLE) -> FastAPI:
    """With `api_key`, every route but the static files requires it. Without it, `Host` must be a loopback name."""
    app = FastAPI(openapi_url=None)  # FastAPI's documentation pages load scripts from a CDN
    worker = ModelWorker()
    app.include_router(openai_routes.create_router(bot, worker, default_role))
    app.include_router(inspection_routes.create_router(bot, worker, default_role))
    static_files = _load_static_files()

    async def get_static_file(request: Request) -> Response:
        file = static_files[request.scope["path"]]
        return Response(file.content, media_type=file.media_type)

    for path in static_files:
        app.add_route(path, get_static_file)
    for error_type in (ApiError, HTTPException, PipelineError, ModelError, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_error)
    app.add_middleware(SecurityMiddleware, api_key=api_key, public_paths=static_files.keys())
    return app


def _load_static_files() -> dict[str, StaticFile]:
    """The page's files by URL path."""
    static_files = {}
    for file in (files("pipeline.server") / "static").iterdir():
        if media_type := MEDIA_TYPES.get(PurePath(file.name).suffix):
            url_path = "/" + file.name.removesuffix("index.html")
            static_files[url_path] = StaticFile(file.read_bytes(), media_type)
    return static_files


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.to_response()
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.scope['path']}"
        return ApiError(error.status_code, message).to_response()
    return ApiError(400, str(error)).to_response()
