# cython: binding=False
"""`http.client`, which `urllib.request` sends through, and which also carries urllib3's replies."""

from __future__ import annotations

import cython
from cython.cimports.everycall.integrations.http.observing import (
    begin,
    follow,
    followed,
    is_inside_a_send,
    reply_headers,
    sent,
    unfollow,
)
from cython.cimports.everycall.recorder.agents.attempts import Attempt
from cython.cimports.everycall.recorder.monitor.interpreter import frame_of
from cython.cimports.everycall.recorder.monitor.watch import local_in

from everycall.formats.endpoints import recognise
from everycall.integrations.http.unobserved import notice
from everycall.recorder.agents.attempts import BROKEN, LEFT, READ
from everycall.recorder.monitor.watch import watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from everycall.formats.endpoints import Endpoint

FILE = "/http/client.py"


def install() -> None:
    watch(FILE, "HTTPConnection.request", started=_request, returned=request_ended, raised=request_ended)
    watch(FILE, "HTTPConnection.putrequest", started=_request_line)
    watch(FILE, "HTTPConnection.getresponse", started=_waits, returned=_answered, raised=_failed)
    for name in ("read", "read1", "readline", "readinto"):
        watch(FILE, f"HTTPResponse.{name}", started=_reads, returned=_has_read, raised=_failed)
    watch(FILE, "HTTPResponse.close", started=_closed)


def _endpoint_of(frame: FrameType, host: str) -> Endpoint | None:
    target = local_in(frame_of(frame), "url")
    if local_in(frame_of(frame), "method") != "POST" or type(target) is not str:
        return None
    return recognise("POST", f"http://{host}{target}" if target.startswith("/") else target)


def _host_of(connection: Any) -> str:
    return str(connection._tunnel_host or connection.host)


def begin_on(frame: FrameType, connection: object, host: str, body: object, headers: Any) -> None:
    """For a frame with the parameters `method` and `url`. Until a reply comes, its connection leads to it."""
    if (endpoint := _endpoint_of(frame, host)) is not None:
        agents = [value for name, value in (headers or {}).items() if name.lower() == "user-agent"]
        attempt: Attempt = begin(frame, endpoint, body, agents[0] if agents else None)
        if attempt is not None:
            follow(connection, attempt, connection)
            attempt.block()


def _request(frame: FrameType, _: object) -> None:
    connection, body = local_in(frame_of(frame), "self"), local_in(frame_of(frame), "body")
    begin_on(frame, connection, _host_of(connection), body, local_in(frame_of(frame), "headers"))


def request_ended(frame: FrameType, result: object) -> None:
    attempt: Attempt = sent(frame)
    if attempt is not None and isinstance(result, BaseException):
        attempt.fail(result)


def _request_line(frame: FrameType, _: object) -> None:
    connection = local_in(frame_of(frame), "self")
    endpoint = _endpoint_of(frame, _host_of(connection))
    if endpoint is not None and endpoint.needed_key is None and not is_inside_a_send(frame_of(frame)):
        notice("putrequest")


def _waits(frame: FrameType, _: object) -> None:
    attempt: Attempt = followed(local_in(frame_of(frame), "self"))
    if attempt is not None:
        attempt.block()


def _failed(frame: FrameType, error: BaseException) -> None:
    attempt: Attempt = unfollow(local_in(frame_of(frame), "self"))
    if attempt is not None:
        attempt.fail(error)


def _answered(frame: FrameType, response: Any) -> None:
    attempt: Attempt = unfollow(local_in(frame_of(frame), "self"))
    if attempt is not None:
        attempt.unblock()
        attempt.answered(response.status, reply_headers(response.headers, False))
        follow(response, attempt, response)
        end_if_read(response)


def _reads(frame: FrameType, _: object) -> None:
    attempt: Attempt = followed(local_in(frame_of(frame), "self"))
    if attempt is not None:
        attempt.reads += 1
        attempt.block()


def _has_read(frame: FrameType, result: Any) -> None:
    """These methods call one another, so only the outermost counts."""
    response = local_in(frame_of(frame), "self")
    attempt: Attempt = followed(response)
    if attempt is not None:
        attempt.reads -= 1
        if not attempt.reads:
            attempt.unblock()
            into = local_in(frame_of(frame), "b") if type(result) is int else None
            attempt.feed(bytes(result if into is None else memoryview(into).cast("B")[:result]))
            end_if_read(response)


@cython.cfunc
def end_if_read(response: Any) -> None:
    if response.fp is None or response.length == 0:
        unfollow(response).end(BROKEN if response.length else READ)


def _closed(frame: FrameType, _: object) -> None:
    """A response that is closed in the course of a read is left to that read, which knows how it went."""
    response = local_in(frame_of(frame), "self")
    attempt: Attempt = followed(response)
    if attempt is not None and not attempt.reads:
        unfollow(response).end(LEFT)
