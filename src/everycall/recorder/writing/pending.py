# cython: binding=False
"""Run something on the main thread once a given frame is running again."""

from __future__ import annotations

import sys

import cython
from cython import cast, p_void
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.everycall.recorder.faults import report
from cython.cimports.everycall.recorder.monitor.interpreter import Py_AddPendingCall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

MOST_TRIES = 100_000


def when_back_in(frame: FrameType | None, action: Callable[[], None], tries: int = MOST_TRIES) -> None:
    """That is, when the C function that the frame is calling has returned."""
    job = (frame, action, tries)
    if Py_AddPendingCall(attempt, cast(p_void, job)) == 0:
        Py_INCREF(job)
    else:
        action()


@cython.cfunc
@cython.exceptval(check=False)
def attempt(reference: p_void) -> cython.int:
    job = cast(tuple, reference)
    Py_DECREF(job)
    try:
        frame, action, tries = job
        above = sys._getframe().f_back if tries else None
        while above is not None and above is not frame:
            above = above.f_back
        if above is None:
            action()
        else:
            when_back_in(frame, action, tries - 1)
    except BaseException as error:
        report(error)
    return 0
