"""Requests to a server, with the standard library alone, which another thread can cut off."""

import socket
import urllib.request
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

import msgspec

from everycall.errors import EverycallError

PATIENCE_SECONDS = 20
_LONGEST_MESSAGE = 4096


class ServerError(EverycallError):
    """`status` is None if the server did not answer."""

    def __init__(self, cause: str, remedy: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause, self.remedy, self.status, self.retry_after = cause, remedy, status, retry_after
        self.exit_code = 2 if status in (400, 401, 403, 413, 422) else 5


class Refusal(msgspec.Struct):
    """The body of an answer that is not a success."""

    message: str
    remedy: str


class Client:
    """Redirects are not followed, so the token goes to this address only."""

    def __init__(self, url: str, token: str | None, patience: float = PATIENCE_SECONDS) -> None:
        self.url = url.rstrip("/")
        self._token = token
        self._patience = patience
        self._socket: socket.socket | None = None
        self._interrupted = False
        self._opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.ProxyHandler(), _Handler(self._connect), urllib.request.UnknownHandler()):
            self._opener.add_handler(handler)

    def post(self, path: str, body: bytes, media_type: str = "application/json") -> bytes:
        try:
            with self.open(path, body, media_type) as response:
                return response.read()
        except (OSError, HTTPException) as error:
            raise self.broken(error) from None
        finally:
            self.close()

    def open(self, path: str, body: bytes, media_type: str = "application/json") -> HTTPResponse:
        """A successful response, to be read as it comes. `close` goes after it."""
        if not self._token:
            raise ServerError(f"No token is set for {self.url}.", "Put one in EVERYCALL_TOKEN.", 401)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": media_type}
        try:
            response: HTTPResponse = self._opener.open(urllib.request.Request(self.url + path, body, headers))
            if response.status == 200:
                return response
            with response:
                raise self._refused(response)
        except (OSError, HTTPException, ValueError) as error:
            raise self.broken(error) from None

    def broken(self, error: Exception) -> ServerError:
        reason = getattr(error, "reason", error)
        return ServerError(
            f"The server at {self.url} did not answer in full: {str(reason).rstrip('.') or type(reason).__name__}.",
            "Check the address and that the server is running, then try again.",
        )

    def interrupt(self) -> None:
        """Fail the request that is under way, and every later one. Safe from any thread."""
        self._interrupted = True
        if (current := self._socket) is not None:
            with suppress(OSError):
                current.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        current, self._socket = self._socket, None
        if current is not None:
            current.close()

    def _refused(self, response: HTTPResponse) -> ServerError:
        try:
            refusal = msgspec.json.decode(response.read(_LONGEST_MESSAGE), type=Refusal)
        except msgspec.DecodeError:
            refusal = Refusal(
                f"{self.url} answered with status {response.status}.", "Check that it is an everycall server's address."
            )
        wait = response.headers.get("Retry-After", "")
        return ServerError(refusal.message, refusal.remedy, response.status, int(wait) if wait.isdecimal() else 0)

    def _connect(self, address: tuple[str, int], *_: object) -> socket.socket:
        failure: OSError = InterruptedError("the request was interrupted")
        for family, kind, protocol, _name, place in socket.getaddrinfo(*address, type=socket.SOCK_STREAM):
            self.close()
            connection = socket.socket(family, kind, protocol)
            try:
                # TLS takes the first descriptor over, so `interrupt` needs its own.
                self._socket = connection.dup()
                if self._interrupted:
                    raise failure
                connection.settimeout(min(self._patience, PATIENCE_SECONDS))
                connection.connect(place)
                connection.settimeout(self._patience)
                return connection
            except OSError as error:
                connection.close()
                failure = error
        raise failure


class _Handler(urllib.request.AbstractHTTPHandler):
    def __init__(self, connect: Any) -> None:
        super().__init__()
        self._connect = connect
        self._tls: Any = None

    def http_open(self, request: urllib.request.Request) -> HTTPResponse:
        return self._open(HTTPConnection, request)

    def https_open(self, request: urllib.request.Request) -> HTTPResponse:
        import ssl
        from http.client import HTTPSConnection

        self._tls = self._tls or ssl.create_default_context()
        return self._open(HTTPSConnection, request, context=self._tls)

    def _open(self, kind: type[HTTPConnection], request: urllib.request.Request, **options: Any) -> HTTPResponse:
        def connection(host: str, **given: Any) -> HTTPConnection:
            made = kind(host, **given)
            made._create_connection = self._connect  # type: ignore[attr-defined]
            return made

        return self.do_open(connection, request, **options)

    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_
