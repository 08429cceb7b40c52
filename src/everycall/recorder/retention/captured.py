# cython: binding=False
"""Take snapshots of values for the writer, within a bound on the bytes that wait for it."""

from __future__ import annotations

import cython
from cython.cimports.everycall.recorder.faults import report
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.runs import LOST, NOT_CAPTURED, Run, Value, absent, session
from cython.cimports.libc.stdint import int64_t

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from everycall.recorder.capture import Capturer
    from everycall.recorder.encoder import Encoder

# The values of failures are shed last.
MOST_QUEUED_BYTES = cython.declare(int64_t, 24 << 20)
MOST_QUEUED_BYTES_FOR_FAILURES = cython.declare(int64_t, 32 << 20)

capturer = cython.declare(object, None)
encoder = cython.declare(object, None)


def use(chosen: Capturer | None, redaction: Encoder) -> None:
    """With no capturer, every value is `not_captured`."""
    global capturer, encoder
    capturer, encoder = chosen, redaction


def is_secret_name(name: str) -> bool:
    return bool(encoder.is_secret(name))


def has_room(of_failure: cython.bint) -> cython.bint:
    return session.queued_bytes < (MOST_QUEUED_BYTES_FOR_FAILURES if of_failure else MOST_QUEUED_BYTES)


@cython.cfunc
def take(run: Run, of_failure: cython.bint, method: str, first: object, second: object) -> Value:
    if capturer is None:
        return NOT_CAPTURED
    if not has_room(of_failure):
        run.values_lost += 1
        count_issue(run, "value_capture", "values", "queue_full")
        return LOST
    value: Value = absent("pending")
    try:
        value.snapshot = getattr(capturer, method)(first) if second is None else capturer.arguments(first, second)
    except Exception as error:
        report(error)
        run.values_lost += 1
        return LOST
    value.size = value.snapshot.size
    session.queued_bytes += value.size
    run.values_kept += 1
    return value


def capture_value(run: Run, value: object) -> Value:
    return take(run, False, "value", value, None)


def capture_arguments(run: Run, names: tuple[Any, ...], values: list[Any], of_failure: cython.bint) -> Value:
    return take(run, of_failure, "arguments", names, values)


def capture_error(run: Run, error: BaseException) -> Value:
    return take(run, True, "error", error, None)
