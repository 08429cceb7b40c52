# cython: binding=False
"""Keep the recorder's own faults, and its warnings, from disturbing the program."""

import os
import sys
from types import FrameType

import cython
from cython.cimports.cpython.exc import PyErr_SetObject
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.everycall.recorder.monitor.interpreter import Py_AddPendingCall

warned: set[str] = set()
# Faults by exception type, until the writer turns them into evidence issues.
uncounted: dict[str, int] = {}


def warn(topic: str, message: str) -> None:
    """Say something on stderr, once for each topic. It bypasses `sys.stderr`, which is the program's."""
    if topic not in warned and sys.__stderr__ is not None:
        warned.add(topic)
        try:
            os.write(2, f"everycall: {message}\n".encode(errors="replace"))
        except OSError:
            return


def report(error: BaseException) -> None:
    """Deal with an exception that was caught in the recorder's code."""
    if _raised_by_signal_handler(error):
        Py_INCREF(error)
        Py_AddPendingCall(_raise_again, cython.cast(cython.p_void, error))
        return
    name = type(error).__name__
    uncounted[name] = uncounted.get(name, 0) + 1
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    place = f" at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}" if trace else ""
    warn("fault", f"internal fault ({name}{place}); the program goes on. See the table evidence_issues.")


def _raised_by_signal_handler(error: BaseException) -> bool:
    """A handler runs wherever the main thread happens to be, but its exception is meant for the program."""
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return True
    trace = error.__traceback__
    while trace is not None:
        frame = trace.tb_frame
        for value in frame.f_locals.values() if frame.f_code.co_argcount or frame.f_code.co_varnames else ():
            for argument in value if type(value) is tuple else (value,):
                if type(argument) is FrameType and argument is frame.f_back and not _is_ours(frame):
                    return True
        trace = trace.tb_next
    return False


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("everycall.")


@cython.cfunc
@cython.exceptval(check=False)
def _raise_again(reference: cython.p_void) -> cython.int:
    error = cython.cast(object, reference)
    Py_DECREF(error)
    error.__traceback__ = None
    PyErr_SetObject(type(error), error)
    return -1
