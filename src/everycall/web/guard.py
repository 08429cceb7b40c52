"""Keep a server on loopback to the user who started it."""

import secrets

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")


class LoopbackGuard:
    """Serves `app` under the secret prefix `/<token>`, and only to requests that name loopback and come from itself.

    The token is in the path because a cookie would go to every port of the host, and so to other users' servers.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif refusal := self._refusal(scope):
            await PlainTextResponse(refusal, 403)(scope, receive, send)
        else:
            await self._app({**scope, "root_path": f"/{self._token}"}, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Any port will do, so that a forwarded one works.
        name, _, port = host.rpartition(":")
        if (name if port.isdecimal() else host) not in LOOPBACK_NAMES:
            return "The playground answers only at 127.0.0.1 and localhost."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "The playground answers only its own pages."
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(), self._token.encode()):
            return "Open the whole address that `everycall playground` printed. It changes with each start."
        return None
