"""Which requests are let in: bodies have limits, and under load projection slows before new work is turned away."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
from starlette.requests import ClientDisconnect, Request

from everycall.hosted.services import Refused

MOST_UPLOADS = 16
MOST_BACKLOG_BYTES = 1 << 30
RUNNING_QUERIES = 4
MOST_QUERIES = 16
RETRY_AFTER_SECONDS = 2
_PAUSE_SECONDS = 0.5


class Load:
    """Only the event loop's thread changes the counts."""

    def __init__(self) -> None:
        self.backlog_bytes = 0
        self._under_way = {"uploads": 0, "queries": 0}

    def projection_pause(self) -> float:
        return _PAUSE_SECONDS if self._under_way["uploads"] > MOST_UPLOADS // 2 else 0

    @contextmanager
    def upload(self) -> Iterator[None]:
        if self.backlog_bytes > MOST_BACKLOG_BYTES:
            raise Refused(429, "The server is behind with the files that it has.", "Try again shortly.")
        with self._one_of("uploads", MOST_UPLOADS):
            yield

    @contextmanager
    def query(self) -> Iterator[None]:
        with self._one_of("queries", MOST_QUERIES):
            yield

    @contextmanager
    def _one_of(self, kind: str, most: int) -> Iterator[None]:
        if self._under_way[kind] >= most:
            raise Refused(429, f"The server has too many {kind} under way.", "Try again shortly.")
        self._under_way[kind] += 1
        try:
            yield
        finally:
            self._under_way[kind] -= 1


BODY_SECONDS = 120
DISCARD_SECONDS = 5


async def read_body(request: Request, most_bytes: int) -> bytes:
    too_large = Refused(413, f"The request is over {most_bytes >> 10:,} KiB.", "Send less at a time.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    request.scope["body_begun"] = True
    with anyio.move_on_after(BODY_SECONDS):
        async for piece in request.stream():
            body += piece
            if len(body) > most_bytes:
                raise too_large
        return bytes(body)
    raise Refused(408, f"The request took over {BODY_SECONDS} s to arrive.", "Send it again.")


async def discard_body(request: Request, most_bytes: int) -> None:
    """A client that is cut off while it still sends never sees why it was refused."""
    if "body_begun" not in request.scope:
        with anyio.move_on_after(DISCARD_SECONDS), suppress(ClientDisconnect):
            async for piece in request.stream():
                if (most_bytes := most_bytes - len(piece)) < 0:
                    return
