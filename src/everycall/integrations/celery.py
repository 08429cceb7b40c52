"""Each Celery task is a run."""

from __future__ import annotations

from everycall.content.capture.attributes import attribute, code_of
from everycall.recorder.hooks import Recording, Scope, argument, enclosing, follow_traceparent, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


TRACE = "/celery/app/trace.py"

# By the id of the frame that traces the task.
tasks: dict[int, Scope] = {}


def install(recording: Recording) -> None:
    def worker_leaves(frame: FrameType, _: object) -> None:
        # A pool's worker always leaves by `os._exit`, with codes of its own for being recycled or stopped.
        recording.exit_is_orderly = True
        if (error := argument(frame, "exc")) is not None:
            recording.main.end_later_with(error)

    watch(TRACE, "build_tracer.<locals>.trace_task", started=_begins, returned=_ends, raised=_breaks)
    watch(TRACE, "build_tracer.<locals>.on_error", started=_fails)
    for method in ("TraceInfo.handle_reject", "TraceInfo.handle_ignore"):
        watch(TRACE, method, started=_is_given_up)
    watch("/billiard/pool.py", "Worker._do_exit", started=worker_leaves)


def _begins(frame: FrameType, _: object) -> None:
    request = argument(frame, "request") or {}
    scope = tasks[id(frame)] = Scope("task", str(enclosing(frame, "name")), outside=not enclosing(frame, "eager"))
    scope.run.handler = code_of(attribute(enclosing(frame, "task"), "run"))
    scope.keep_input(("task_id", "retries"), [argument(frame, "uuid"), request.get("retries", 0)])
    header = request.get("traceparent") or (request.get("headers") or {}).get("traceparent")
    if type(header) is str:
        follow_traceparent(scope, header)


def _fails(frame: FrameType, _: object) -> None:
    """Celery is about to clear the error's frames."""
    if (scope := tasks.get(id(frame.f_back))) is not None:
        scope.end_later_with(argument(frame, "exc"))


def _is_given_up(frame: FrameType, _: object) -> None:
    if (scope := tasks.get(id(frame.f_back))) is not None:
        scope.cancel()


def _ends(frame: FrameType, result: Any) -> None:
    if (scope := tasks.pop(id(frame), None)) is not None:
        if result.info is None and scope.may_keep()[1]:
            scope.keep_output(result.retval)
        scope.close()


def _breaks(frame: FrameType, error: BaseException) -> None:
    if (scope := tasks.pop(id(frame), None)) is not None:
        scope.close(error)
