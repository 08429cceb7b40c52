"""A query that a server runs. It stands in for `Execution`, so waiting, cancelling and the outcome are the same."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from http.client import HTTPException
from typing import Any

from everycall import settings
from everycall.errors import EverycallError
from everycall.spool.upload.client import Client, ServerError
from everycall.sql import wire
from everycall.sql.execution import Batch, Request
from everycall.sql.outcome import Evaluations, QueryError

# Longer than a server lets a query wait and run.
PATIENCE_SECONDS = 600
_CODES = {400: "invalid_sql", 401: "access_denied", 403: "access_denied", 413: "invalid_sql"}


def connect(url: str, patience: float = PATIENCE_SECONDS) -> Client:
    """With the token of the settings."""
    address = settings.parse_setting("upload_url", url, "The server's address")
    return Client(str(address), settings.load().token, patience)


class RemoteExecution:
    def __init__(self, request: Request, url: str) -> None:
        self.columns: list[str] = []
        self.value_columns: list[str] = []
        self.snapshot: dict[str, Any] | None = None
        self.damage: Sequence[tuple[str, str]] = []
        self.evaluations = Evaluations()
        self._request, self._url = request, url
        self._client: Client | None = None

    def stop(self) -> None:
        if self._client:
            self._client.interrupt()

    def run(self, deliver: Callable[[Batch], None]) -> QueryError | None:
        try:
            body = wire.encode_request(self._request)
        except TypeError as error:
            return QueryError("invalid_sql", f"A parameter cannot be used: {error}.", "Pass plain data.")
        try:
            for kind, *content in self._lines(body):
                if kind == "outcome":
                    return self._conclude(*content)
                self.columns, self.value_columns, rows = content
                deliver(Batch(list(map(tuple, rows)), Evaluations()))
            raise ServerError(f"The answer from {self._url} was cut off.", "Try again.")
        except ServerError as error:
            return QueryError(_CODES.get(error.status or 0, "store_unavailable"), error.cause, error.remedy)
        except EverycallError as error:
            return QueryError("store_unavailable", str(error), "")

    def _lines(self, body: bytes) -> Iterator[list[Any]]:
        client = self._client = connect(self._url)
        with closing(client), client.open("/v1/query", body) as response:
            try:
                for line in response:
                    if not isinstance(parts := wire.untag(line), list) or parts[:1] not in (["rows"], ["outcome"]):
                        raise ValueError("it is not an everycall server's answer")
                    yield parts
            except (OSError, HTTPException, ValueError, KeyError) as error:
                raise client.broken(error) from None

    def _conclude(self, outcome: dict[str, Any]) -> QueryError | None:
        self.snapshot = outcome["snapshot"]
        self.damage = [(each["file"], each["reason"]) for each in outcome["damagedFiles"]]
        self.evaluations.attempted = outcome["valueEvaluations"]["attempted"]
        self.evaluations.unavailable.update(outcome["valueEvaluations"]["byReason"])
        error = outcome["error"]
        return QueryError(error["code"], error["message"], error["remedy"]) if error else None
