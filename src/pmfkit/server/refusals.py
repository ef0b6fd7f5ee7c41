"""One shape for every refusal."""

from fastapi.exceptions import RequestValidationError
from starlette.responses import JSONResponse

from pmfkit.data import printable

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


class Refusal(Exception):
    """Why a request gets no answer, and which of its fields or headers is at fault, if one is."""

    def __init__(self, field: str | None, reason: object, status: int = 422) -> None:
        super().__init__(reason if field is None else f"{field}: {reason}")
        self.field, self.status = field, status

    @classmethod
    def of_invalid(cls, error: RequestValidationError) -> Refusal:
        """Make a refusal from the first failure of a request's validation.

        FastAPI's own response echoes the input, and fails where that is NaN.
        """
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"][1:]))
        field = "body" if first["type"] == "json_invalid" or not location else location
        if field == "body":
            return cls(field, "send a JSON object, with Content-Type: application/json")
        return cls(printable(field[:100]), first["msg"].removeprefix("Value error, "))

    def response(self) -> JSONResponse:
        return JSONResponse({"error": str(self), "field": self.field}, self.status, _HEADERS.get(self.status))
