"""Flask."""

from __future__ import annotations

from everycall.content.capture.attributes import attribute
from everycall.integrations.servers import wsgi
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

APP, ITERATORS = "/flask/app.py", "/werkzeug/wsgi.py"
REFUSALS = range(400, 500)


def install() -> None:
    watch(APP, "Flask.wsgi_app", started=_is_entered, returned=_returns, raised=frame_raises)
    for context in ("RequestContext", "AppContext"):
        watch("/flask/ctx.py", f"{context}.match_request", returned=_is_routed, optional=True)
    for method in ("Flask.handle_user_exception", "Flask.handle_exception"):
        watch(APP, method, started=lambda frame, _: error_is_caught(argument(frame, "e")))
    watch("/werkzeug/wrappers/response.py", "Response.get_wsgi_response", returned=_answers)
    watch("/werkzeug/debug/tbtools.py", "DebugTraceback.render_debugger_html", started=hide_response)
    watch(
        ITERATORS,
        "ClosingIterator.__next__",
        started=lambda frame, _: chunk_is_asked_for(argument(frame, "self")),
        returned=lambda frame, chunk: chunk_ends(argument(frame, "self"), chunk),
        raised=lambda frame, error: stream_ends(argument(frame, "self"), error),
    )
    watch(
        ITERATORS,
        "ClosingIterator.close",
        returned=lambda frame, _: stream_ends(argument(frame, "self"), GeneratorExit()),
    )


def _is_entered(frame: FrameType, _: object) -> None:
    wsgi.application_is_entered(frame, None)
    outer = frame.f_back and frame.f_back.f_back
    is_mounted = outer is not None and outer.f_code.co_qualname == "DispatcherMiddleware.__call__"
    if is_mounted and (request := current()) is not None:
        request.prefix += argument(outer, "script")  # type: ignore[arg-type]


def _is_routed(frame: FrameType, _: object) -> None:
    context = argument(frame, "self")
    rule = attribute(attribute(context, "_request") or attribute(context, "request"), "url_rule")
    if rule is not None and (request := current()) is not None:
        request.routed(rule.rule, attribute(context.app, "view_functions").get(rule.endpoint))


def _answers(frame: FrameType, _: object) -> None:
    if (request := reported_by_framework()) is not None:
        request.answered(attribute(argument(frame, "self"), "_status_code"))


def _returns(frame: FrameType, iterable: Any) -> None:
    if (request := take_from(frame)) is None:
        return
    chunks = attribute(argument(frame, "response"), "response")
    if type(chunks) in (list, tuple):
        for chunk in chunks:
            request.wrote(chunk.encode(errors="replace") if type(chunk) is str else chunk)
    # A page such as a 404's comes as an iterator too, though it is whole whether or not a test reads it.
    elif type(iterable).__name__ == "ClosingIterator" and request.method != "HEAD" and request.status not in REFUSALS:
        hand_to_stream(request, iterable)
        return
    request.close()
