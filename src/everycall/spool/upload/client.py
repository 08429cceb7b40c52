"""Requests to a server, with the standard library alone, which another thread can cut off."""

import base64
import http.client
import socket
import ssl
import urllib.parse
import urllib.request
from contextlib import suppress
from functools import cache

import msgspec

from everycall.errors import EverycallError

PATIENCE_SECONDS = 20
_LONGEST_MESSAGE = 4096

# Looking up a host would import this codec, on whichever thread does so first.
"host".encode("idna")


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
        self._proxy = _proxy_for(self.url)
        self._tls: ssl.SSLContext | None = None

    def post(self, path: str, body: bytes, media_type: str = "application/json") -> bytes:
        try:
            with self.open(path, body, media_type) as response:
                return response.read()
        except (OSError, http.client.HTTPException) as error:
            raise self.broken(error) from None
        finally:
            self.close()

    def open(self, path: str, body: bytes, media_type: str = "application/json") -> http.client.HTTPResponse:
        """A successful response, to be read as it comes. `close` goes after it."""
        if not self._token:
            raise ServerError(f"No token is set for {self.url}.", "Put one in EVERYCALL_TOKEN.", 401)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": media_type, "Connection": "close"}
        try:
            response = self._send(urllib.parse.urlsplit(self.url + path), body, headers)
            if response.status == 200:
                return response
            with response:
                raise self._refused(response)
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise self.broken(error) from None

    def broken(self, error: Exception) -> ServerError:
        return ServerError(
            f"The server at {self.url} did not answer in full: {str(error).rstrip('.') or type(error).__name__}.",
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

    def _send(self, url: urllib.parse.SplitResult, body: bytes, headers: dict[str, str]) -> http.client.HTTPResponse:
        peer, target = (self._proxy or url).netloc.rpartition("@")[2], url.path
        connection: http.client.HTTPConnection
        if url.scheme == "https":
            self._tls = self._tls or ssl.create_default_context()
            connection = http.client.HTTPSConnection(peer, context=self._tls)
            if self._proxy:
                connection.set_tunnel(url.netloc, headers=_credentials(self._proxy))
        else:
            connection = http.client.HTTPConnection(peer)
            if self._proxy:
                target, headers = url.geturl(), headers | _credentials(self._proxy)
        connection._create_connection = self._connect  # type: ignore[attr-defined]
        try:
            connection.request("POST", target, body, headers)
            return connection.getresponse()
        finally:
            if connection.sock is not None:  # the response keeps it open for as long as it needs
                connection.sock.close()

    def _refused(self, response: http.client.HTTPResponse) -> ServerError:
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
        for family, kind, protocol, _name, place in socket.getaddrinfo(
            address[0].encode("idna"), address[1], type=socket.SOCK_STREAM
        ):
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


@cache
def _proxy_for(url: str) -> urllib.parse.SplitResult | None:
    """From the environment alone, since asking macOS for its own settings can crash a forked child."""
    target, proxies = urllib.parse.urlsplit(url), urllib.request.getproxies_environment()
    proxy = proxies.get(target.scheme)
    if not proxy or urllib.request.proxy_bypass_environment(target.netloc, proxies):  # type: ignore[attr-defined]
        return None
    return urllib.parse.urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _credentials(proxy: urllib.parse.SplitResult) -> dict[str, str]:
    pair = urllib.parse.unquote_to_bytes(proxy.netloc.rpartition("@")[0])
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair).decode()}"} if pair else {}
