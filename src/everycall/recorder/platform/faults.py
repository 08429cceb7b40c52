# cython: binding=False
"""Keep the recorder's own faults from disturbing the program."""

import os
from collections.abc import Callable
from opcode import opmap
from types import FrameType, FunctionType, TracebackType

import cython
from cython.cimports.cpython.exc import PyErr_SetObject
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.everycall.recorder.platform.interpreter import (
    Py_AddPendingCall,
    PyThread_get_thread_ident,
    PyThreadState_SetAsyncExc,
)

from everycall.errors import warn

RAISE = opmap["RAISE_VARARGS"]

# By kind and reason, until the writer turns them into evidence issues.
uncounted: dict[tuple[str, str], int] = {}
own_threads = set()
main_thread = cython.declare(cython.ulong, 0)


def report(error: BaseException) -> None:
    """Deal with an exception that was caught in the recorder's code. One that was meant for the program goes on."""
    thread: cython.ulong = PyThread_get_thread_ident()
    trace = _innermost(error)
    kind = "interrupted"
    if thread == main_thread and (not isinstance(error, Exception) or _raised_by_signal_handler(error)):
        Py_INCREF(error)
        Py_AddPendingCall(_raise_again, cython.cast(cython.p_void, error))
    elif thread not in own_threads and trace is not None and _was_sent(error, trace.tb_frame, trace.tb_lasti):
        PyThreadState_SetAsyncExc(thread, type(error))
    else:
        kind = "internal_fault"
        place = f" at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}" if trace else ""
        cause = f"{type(error).__name__}{place}"
        warn("fault", f"internal fault ({cause}); the program goes on. See the table evidence_issues.")
    key = kind, type(error).__name__
    uncounted[key] = uncounted.get(key, 0) + 1


def is_interruption(error: BaseException) -> bool:
    """Whether a signal handler or another thread raised it. Code that expects errors leaves such a one to `report`."""
    trace = _innermost(error)
    return _raised_by_signal_handler(error) or (trace is not None and _was_sent(error, trace.tb_frame, trace.tb_lasti))


def guarded(function: Callable[..., object], *arguments: object) -> object:
    """The function's result, or None after a fault."""
    try:
        return function(*arguments)
    except BaseException as error:
        report(error)
        return None


def _innermost(error: BaseException) -> TracebackType | None:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace


def _was_sent(error: BaseException, frame: FrameType, offset: int) -> bool:
    """Whether `PyThreadState_SetAsyncExc` sent it. That raises a class, with no arguments, between instructions."""
    is_compiled = frame.f_back is None  # such a frame is made up for the traceback
    if is_compiled or frame.f_code.co_code[offset] == RAISE or type(error) in (MemoryError, StopIteration):
        return False
    init = type(error).__init__
    if type(init) is FunctionType:  # it may make up a message
        return bool(init.__code__.co_argcount - len(init.__defaults__ or ()) <= 1)
    return not error.args


def _raised_by_signal_handler(error: BaseException) -> bool:
    """A handler runs wherever the main thread happens to be."""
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


def find_main_thread() -> None:
    """Pending calls run on it. It need not be the one that starts recording, and a fork may change it."""
    Py_AddPendingCall(_note_main_thread, cython.NULL)


@cython.cfunc
@cython.exceptval(check=False)
def _note_main_thread(_: cython.p_void) -> cython.int:
    global main_thread
    main_thread = PyThread_get_thread_ident()
    return 0
