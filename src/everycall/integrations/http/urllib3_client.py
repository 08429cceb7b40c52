"""urllib3, which requests and boto3 send through. Replies come by `http.client`, but urllib3 reads chunks itself."""

from __future__ import annotations

from everycall.integrations.http.observing import followed, unfollow
from everycall.integrations.http.stdlib_client import begin_on, request_ended
from everycall.recorder.agents.attempts import READ
from everycall.recorder.monitor.watch import argument, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


def install() -> None:
    pools, responses = "/urllib3/connectionpool.py", "/urllib3/response.py"
    watch(pools, "HTTPConnectionPool._make_request", started=_request, returned=request_ended, raised=request_ended)
    watch(responses, "HTTPResponse._handle_chunk", returned=_chunk)
    watch(
        responses,
        "HTTPResponse.read_chunked",
        started=_waits,
        resumed=_waits,
        yielded=_has_waited,
        returned=_read,
        raised=_read,
    )


def _request(frame: FrameType, _: object) -> None:
    # urllib3 1 passes the body and headers as keywords.
    given = argument(frame, "httplib_request_kw") or {name: argument(frame, name) for name in ("body", "headers")}
    begin_on(frame, argument(frame, "conn"), argument(frame, "self").host, given.get("body"), given.get("headers"))


def _carrier(frame: FrameType) -> object:
    return argument(frame, "self")._fp


def _waits(frame: FrameType, _: object) -> None:
    if (attempt := followed(_carrier(frame))) is not None:
        attempt.reads = 1
        attempt.block()


def _has_waited(frame: FrameType, _: object) -> None:
    if (attempt := followed(_carrier(frame))) is not None:
        attempt.reads = 0
        attempt.unblock()


def _chunk(frame: FrameType, piece: bytes) -> None:
    if (attempt := followed(_carrier(frame))) is not None:
        attempt.feed(piece)


def _read(frame: FrameType, error: BaseException | None) -> None:
    if (attempt := unfollow(_carrier(frame))) is not None:
        attempt.end(READ) if error is None else attempt.fail(error)
