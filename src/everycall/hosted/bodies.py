"""Reading a request's body within limits of size and time."""

import anyio
from starlette.requests import Request

from everycall.hosted.services import Refused

BODY_SECONDS = 120


async def read_body(request: Request, most_bytes: int) -> bytes:
    too_large = Refused(413, f"The request is over {most_bytes >> 10:,} KiB.", "Send less at a time.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    with anyio.move_on_after(BODY_SECONDS):
        async for piece in request.stream():
            body += piece
            if len(body) > most_bytes:
                raise too_large
        return bytes(body)
    raise Refused(408, f"The request took over {BODY_SECONDS} s to arrive.", "Send it again.")
