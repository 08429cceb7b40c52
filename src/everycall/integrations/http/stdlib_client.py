"""`http.client`, which `urllib.request` sends through, and urllib3 on top of it, which requests and boto3 use."""

from __future__ import annotations

from everycall.formats.endpoints import recognise
from everycall.integrations.http.unobserved import notice
from everycall.recorder.hooks import (
    BROKEN,
    LEFT,
    READ,
    argument,
    begin,
    follow,
    followed,
    is_inside_a_send,
    reply_headers,
    sent,
    unfollow,
    watch,
)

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
    _install_urllib3()


def _endpoint_of(frame: FrameType, host: str) -> Endpoint | None:
    method, target = argument(frame, "method"), argument(frame, "url")
    if type(method) is not str or type(target) is not str:
        return None
    return recognise(method.upper(), f"http://{host}{target}" if target.startswith("/") else target)


def _host_of(connection: Any) -> str:
    return str(connection._tunnel_host or connection.host)


def begin_on(frame: FrameType, connection: object, host: str, body: object, headers: Any) -> None:
    """For a frame with the parameters `method` and `url`. Until a reply comes, its connection leads to it."""
    if (endpoint := _endpoint_of(frame, host)) is not None:
        agents = [value for name, value in (headers or {}).items() if name.lower() == "user-agent"]
        if (attempt := begin(frame, endpoint, body, agents[0] if agents else None)) is not None:
            follow(connection, attempt, connection)
            attempt.block()


def _request(frame: FrameType, _: object) -> None:
    connection, body = argument(frame, "self"), argument(frame, "body")
    begin_on(frame, connection, _host_of(connection), body, argument(frame, "headers"))


def request_ended(frame: FrameType, result: object) -> None:
    if (attempt := sent(frame)) is not None and isinstance(result, BaseException):
        attempt.fail(result)


def _request_line(frame: FrameType, _: object) -> None:
    connection = argument(frame, "self")
    endpoint = _endpoint_of(frame, _host_of(connection))
    if endpoint is not None and endpoint.needed_key is None and not is_inside_a_send(frame):
        notice("putrequest")


def _waits(frame: FrameType, _: object) -> None:
    if (attempt := followed(argument(frame, "self"))) is not None:
        attempt.block()


def _failed(frame: FrameType, error: BaseException) -> None:
    if (attempt := unfollow(argument(frame, "self"))) is not None:
        attempt.fail(error)


def _answered(frame: FrameType, response: Any) -> None:
    if (attempt := unfollow(argument(frame, "self"))) is not None:
        attempt.unblock()
        attempt.answered(response.status, reply_headers(response.headers, False))
        follow(response, attempt, response)
        end_if_read(response)


def _reads(frame: FrameType, _: object) -> None:
    if (attempt := followed(argument(frame, "self"))) is not None:
        attempt.reads += 1
        attempt.block()


def _has_read(frame: FrameType, result: Any) -> None:
    """These methods call one another, so only the outermost counts."""
    response = argument(frame, "self")
    if (attempt := followed(response)) is not None:
        attempt.reads -= 1
        if not attempt.reads:
            attempt.unblock()
            into = argument(frame, "b") if type(result) is int else None
            attempt.feed(bytes(result if into is None else memoryview(into).cast("B")[:result]))
            end_if_read(response)


def end_if_read(response: Any) -> None:
    if (response.fp is None or response.length == 0) and (attempt := unfollow(response)) is not None:
        attempt.end(BROKEN if response.length else READ)


def _closed(frame: FrameType, _: object) -> None:
    """A response that is closed in the course of a read is left to that read, which knows how it went."""
    response = argument(frame, "self")
    if (attempt := followed(response)) is not None and not attempt.reads:
        unfollow(response)
        attempt.end(LEFT)


def _install_urllib3() -> None:
    """Its replies come by `http.client`, but it reads chunks itself."""
    pools, responses = "/urllib3/connectionpool.py", "/urllib3/response.py"
    watch(
        pools, "HTTPConnectionPool._make_request", started=_pool_request, returned=request_ended, raised=request_ended
    )
    watch(responses, "HTTPResponse._handle_chunk", returned=_chunk)
    watch(
        responses,
        "HTTPResponse.read_chunked",
        started=_chunks_wait,
        resumed=_chunks_wait,
        yielded=_chunks_have_waited,
        returned=_chunks_read,
        raised=_chunks_read,
    )


def _pool_request(frame: FrameType, _: object) -> None:
    # urllib3 1 passes the body and headers as keywords.
    given = argument(frame, "httplib_request_kw") or {name: argument(frame, name) for name in ("body", "headers")}
    begin_on(frame, argument(frame, "conn"), argument(frame, "self").host, given.get("body"), given.get("headers"))


def _carrier(frame: FrameType) -> object:
    return argument(frame, "self")._fp


def _chunks_wait(frame: FrameType, _: object) -> None:
    if (attempt := followed(_carrier(frame))) is not None:
        attempt.reads = 1
        attempt.block()


def _chunks_have_waited(frame: FrameType, _: object) -> None:
    if (attempt := followed(_carrier(frame))) is not None:
        attempt.reads = 0
        attempt.unblock()


def _chunk(frame: FrameType, piece: bytes) -> None:
    if (attempt := followed(_carrier(frame))) is not None:
        attempt.feed(piece)


def _chunks_read(frame: FrameType, error: BaseException | None) -> None:
    if (attempt := unfollow(_carrier(frame))) is not None:
        attempt.end(READ) if error is None else attempt.fail(error)
