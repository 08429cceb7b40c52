"""Reading a request's body within limits of size and time."""

from contextlib import suppress

import anyio
from starlette.requests import ClientDisconnect, Request

from everycall.hosted.services import Refused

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
