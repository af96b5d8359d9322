"""Error responses in OpenAI's format."""

from http import HTTPStatus

from fastapi.responses import JSONResponse


class ApiError(Exception):
    """`param` names the request field that caused the error."""

    def __init__(self, status_code: int, message: str, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.code = code
        self.param = param

    def to_response(self) -> JSONResponse:
        error = {"message": str(self), "type": "invalid_request_error", "param": self.param, "code": self.code}
        headers = {"WWW-Authenticate": "Bearer"} if self.status_code == HTTPStatus.UNAUTHORIZED else None
        return JSONResponse({"error": error}, self.status_code, headers)
