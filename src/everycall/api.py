"""The functions that a program calls. While nothing records, they do nothing."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

    from everycall.recorder.recording import Recording
    from everycall.recorder.scopes import Scope

LONGEST_FLUSH_SECONDS = 30

started = False
recording: Recording | None = None


def active() -> Recording | None:
    return None if recording is None or recording.ended else recording


def start(**settings: object) -> None:
    """Record this process from here on. A second call, or one under `everycall run`, only checks its settings."""
    global started
    from everycall.bootstrap.shadowing import with_standard_modules

    starter = sys._getframe(1).f_code.co_filename
    first, started = not started, True

    def begin() -> None:
        from everycall import startup
        from everycall.settings import load

        chosen = load(**settings)
        if first:
            startup.start(chosen, starter, wanted=True)

    try:
        with_standard_modules(begin) if first else begin()
    except BaseException:
        started = not first
        raise


def flush() -> bool:
    """Make all that was recorded so far durable, open runs included. Return whether it is."""
    if (current := active()) is None:
        return False
    return current.flush(LONGEST_FLUSH_SECONDS)


def current_run_id() -> str | None:
    """The id of the run that this code is part of."""
    if active() is None:
        return None
    from everycall.recorder.monitor.links import current_run

    return str(current_run().id)


def link_headers() -> dict[str, str]:
    """Headers that make the request or Celery task which carries them a run related to this one."""
    if (run_id := current_run_id()) is None:
        return {}
    from everycall.recorder.process.lineage import traceparent

    return {"traceparent": traceparent(run_id)}


def dump() -> None:
    """Save the tape now, unless that is over the rate limit."""
    if active() is not None:
        from everycall.recorder.monitor.links import current_run
        from everycall.recorder.retention.dumps import dump_on_request

        dump_on_request(current_run())


class run:
    """Make a `with` block a run of its own, whose root call has this name."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A run's name is a string, not a {type(name).__name__}.")
        self._name = str.__str__(name)
        self._scopes: list[Scope | None] = []

    def __enter__(self) -> None:
        current = active()
        self._scopes.append(None if current is None else current.open_block(self._name))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if (scope := self._scopes.pop()) is not None:
            scope.close(error)
