# cython: binding=False
"""Follow every fork, also one that C code makes without running Python's hooks, as uWSGI does."""

from __future__ import annotations

import _thread
import os

import cython
from cython import NULL, p_void
from cython.cimports.everycall.recorder.faults import report
from cython.cimports.everycall.recorder.monitor.interpreter import Py_AddPendingCall, ThreadState, running_frame
from cython.cimports.everycall.recorder.process.forks import (
    Py_IsInitialized,
    PyGILState_GetThisThreadState,
    pthread_atfork,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

hooks = cython.declare(tuple, ())
unnoticed = cython.declare(cython.bint, False)
by_host = cython.declare(cython.bint, False)
noticing = cython.declare(object, None)


def follow(before: Callable[[], None], in_parent: Callable[[], None], in_child: Callable[[], None]) -> None:
    global hooks, noticing
    hooks, noticing = (before, in_parent, in_child), _thread.RLock()
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=notice)
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child)


def notice() -> None:
    """If this process is a child that has yet to begin its own record, begin it."""
    global unnoticed
    if unnoticed:
        with noticing:
            if unnoticed:
                try:
                    hooks[2]()
                finally:
                    unnoticed = False


@cython.cfunc
@cython.with_gil
@cython.exceptval(check=False)
def run_hook(position: cython.int) -> cython.void:
    try:
        hooks[position]()
    except BaseException as error:
        report(error)


@cython.cfunc
@cython.exceptval(check=False)
def before_fork() -> cython.void:
    """A program that embeds Python forks with no frame running. Its child must not find the writer at the GIL."""
    global by_host
    thread: ThreadState = PyGILState_GetThisThreadState() if Py_IsInitialized() else NULL
    by_host = thread != NULL and running_frame(thread) == NULL
    if by_host:
        run_hook(0)


@cython.cfunc
@cython.exceptval(check=False)
def after_fork_in_parent() -> cython.void:
    if by_host:
        run_hook(1)


@cython.cfunc
@cython.exceptval(check=False)
def after_fork_in_child() -> cython.void:
    """The interpreter may not be fit to run yet, or the child be about to exec, so the rest waits."""
    global unnoticed
    unnoticed = True
    if by_host:
        Py_AddPendingCall(notice_when_python_runs, NULL)


@cython.cfunc
@cython.exceptval(check=False)
def notice_when_python_runs(_: p_void) -> cython.int:
    try:
        notice()
    except BaseException as error:
        report(error)
    return 0
