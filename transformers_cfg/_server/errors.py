"""Errors in the shape that OpenAI's clients read."""

import re
from collections.abc import Mapping
from typing import Any

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# A name in quotes is the client's own, and one with no underscore may be a word of the sentence.
_PARAMETER = r"(?<![^ ])[a-z]+_\w+(?![^ :;])"


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
        self.body: dict[str, Any] = {
            "error": {"message": message, "type": kind, "param": param, "code": code}
        }

    def renamed(self, names: Mapping[str, str]) -> "ApiError":
        """The same error with other names for parameters."""
        error = self.body["error"]
        first, *rest = error["message"].split("\n")
        first = re.sub(_PARAMETER, lambda name: names.get(name[0], name[0]), first)
        param = names.get(error["param"], error["param"])
        return ApiError(self.status, "\n".join([first, *rest]), param=param, code=error["code"])


def shutting_down() -> ApiError:
    return ApiError(503, "the server is shutting down; try again later", code="shutting_down")
