"""Django, over WSGI and ASGI."""

from __future__ import annotations

import sys

from everycall.content.capture.attributes import attribute
from everycall.integrations.servers import asgi, wsgi
from everycall.integrations.servers.request import (
    chunk_ends,
    chunk_is_asked_for,
    current,
    error_is_caught,
    frame_raises,
    hand_to_stream,
    hide_response,
    reported_by_framework,
    stream_ends,
    take_from,
)
from everycall.recorder.hooks import argument, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

HANDLERS, CLIENT, RESPONSE = "/django/core/handlers", "/django/test/client.py", "/django/http/response.py"


def install() -> None:
    for suffix, handler in ((f"{HANDLERS}/wsgi.py", "WSGIHandler"), (CLIENT, "ClientHandler")):
        watch(
            suffix, f"{handler}.__call__", started=wsgi.application_is_entered, returned=_returns, raised=frame_raises
        )
    asgi.watch_application(f"{HANDLERS}/asgi.py", "ASGIHandler.handle")
    asgi.watch_application(CLIENT, "AsyncClientHandler.__call__", returned=_returns)
    watch(f"{HANDLERS}/base.py", "BaseHandler.resolve_request", returned=_is_routed)
    for suffix, qualname, parameter in (
        (f"{HANDLERS}/exception.py", "response_for_exception", "exc"),
        (f"{HANDLERS}/base.py", "BaseHandler.process_exception_by_middleware", "exception"),
        ("/rest_framework/views.py", "APIView.handle_exception", "exc"),
    ):
        _watch_error_handler(suffix, qualname, parameter)
    watch("/django/views/debug.py", "technical_500_response", started=hide_response)
    wsgi.watch_reader(f"{HANDLERS}/wsgi.py", "LimitedStream")

    # The rest stands in for a known server.
    for method in ("BaseHandler.get_response", "BaseHandler.get_response_async"):
        watch(f"{HANDLERS}/base.py", method, returned=_answers)
    for method in ("HttpRequest.read", "HttpRequest.readline"):
        watch("/django/http/request.py", method, returned=_has_read)
    watch(f"{HANDLERS}/asgi.py", "ASGIHandler.listen_for_disconnect", raised=_stops_listening, optional=True)
    watch(RESPONSE, "HttpResponseBase.make_bytes", returned=_makes_chunk)
    watch(RESPONSE, "HttpResponseBase.close", returned=_is_closed)
    for wrapper in ("closing_iterator_wrapper", "aclosing_iterator_wrapper"):
        watch(CLIENT, wrapper, started=_client_asks, resumed=_client_asks, yielded=_client_is_answered)


def _watch_error_handler(suffix: str, qualname: str, parameter: str) -> None:
    watch(suffix, qualname, started=lambda frame, _: error_is_caught(argument(frame, parameter)))


def _is_routed(_: FrameType, match: Any) -> None:
    if (request := current()) is not None:
        request.routed("/" + match.route.removeprefix("^").removesuffix("$"), match.func)


def _answers(_: FrameType, response: object) -> None:
    if (request := reported_by_framework()) is not None:
        request.answered(attribute(response, "status_code"))
        for chunk in attribute(response, "_container") or ():
            request.wrote(chunk)
        request.is_streaming = attribute(response, "streaming") is True


def _has_read(_: FrameType, chunk: object) -> None:
    if (request := reported_by_framework()) is not None and request.description is not None:
        request.read(chunk)


def _stops_listening(_: FrameType, error: BaseException) -> None:
    if type(error).__name__ == "RequestAborted" and (request := reported_by_framework()) is not None:
        request.client_left = True


def _makes_chunk(frame: FrameType, chunk: object) -> None:
    """Each generator that wraps the stream has its chunks made again, so only those of the innermost count."""
    if (request := reported_by_framework()) is not None and request.is_streaming:
        request.wrote(chunk, id(frame.f_back))


def _returns(frame: FrameType, response: object) -> None:
    if (request := take_from(frame)) is None:
        return
    if attribute(response, "streaming") is True:
        # A server does nothing else until it closes the response.
        hand_to_stream(request, response, step_out=frame.f_code.co_filename.endswith(CLIENT))
    else:
        request.close()


def _is_closed(frame: FrameType, _: object) -> None:
    """A response is closed whatever became of it, with the error in flight if there is one."""
    stream_ends(argument(frame, "self"), sys.exception())


def _client_asks(frame: FrameType, _: object) -> None:
    chunk_is_asked_for(argument(frame, "close").__self__)


def _client_is_answered(frame: FrameType, _: object) -> None:
    chunk_ends(argument(frame, "close").__self__, None)
