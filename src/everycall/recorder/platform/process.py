# cython: binding=False
"""Follow forks, also those that C code makes without Python's hooks, and put off a SIGTERM until the record is written.

The handler is installed below Python's `signal` module, and only while the signal has its default action, so the
program sees none and its own replaces it. It stops the main thread, wakes the writer, and sets a timer that ends the
process whatever becomes of those two.
"""

from __future__ import annotations

import _thread
import os

import cython
from cython import NULL, address, p_void, sizeof
from cython.cimports.everycall.recorder.platform.faults import report
from cython.cimports.everycall.recorder.platform.interpreter import (
    Py_AddPendingCall,
    ThreadState,
    running_frame,
)
from cython.cimports.everycall.recorder.platform.process import (
    Py_IsInitialized,
    PyGILState_GetThisThreadState,
    environ,
    pthread_atfork,
)
from cython.cimports.everycall.recorder.platform.threads import Wakeup
from cython.cimports.libc.signal import SIG_DFL, SIGALRM, SIGTERM, sighandler_t
from cython.cimports.libc.string import memset
from cython.cimports.posix.signal import SA_ONSTACK, SA_RESTART, kill, sigaction, sigaction_t
from cython.cimports.posix.time import ITIMER_REAL, itimerval, setitimer
from cython.cimports.posix.unistd import getpid, pause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


hooks = cython.declare(tuple, ())
unnoticed = cython.declare(cython.bint, False)
by_host = cython.declare(cython.bint, False)
noticing = cython.declare(object, None)


def follow_forks(before: Callable[[], None], in_parent: Callable[[], None], in_child: Callable[[], None]) -> None:
    global hooks, noticing
    hooks, noticing = (before, in_parent, in_child), _thread.RLock()
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=notice_fork)
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child)


def notice_fork() -> None:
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
        notice_fork()
    except BaseException as error:
        report(error)
    return 0


# The process must be gone within 2 s.
GRACE_MICROSECONDS = cython.declare(cython.int, 1_800_000)

guarded_process = cython.declare(cython.int, 0)
received = cython.declare(cython.bint, False)
wakeup = cython.declare(Wakeup, None)
start_writer = cython.declare(object, None)


def defer_sigterm(writer_wakeup: Wakeup, resume_writer: Callable[[], None]) -> None:
    """When it is woken and `sigterm_received()`, the writer is to finish and call `release_sigterm`."""
    global guarded_process, received, wakeup, start_writer
    wakeup, start_writer, received = writer_wakeup, resume_writer, False
    # Process 1, as in a container, ignores a default SIGTERM.
    guarded_process = 0 if getpid() == 1 else getpid()
    renew_sigterm_handler()


def renew_sigterm_handler() -> None:
    """Install the handler if the signal has its default action, as it may have again."""
    if guarded_process and handler_of(SIGTERM) == SIG_DFL:
        set_handler(SIGTERM, on_signal)


def sigterm_received() -> bool:
    return bool(received)


def release_sigterm() -> None:
    """Give the signal its default action back, and let one that was put off take it."""
    global guarded_process
    guarded_process = 0
    if handler_of(SIGTERM) == on_signal:
        set_handler(SIGTERM, SIG_DFL)
    if received:
        die(0)


@cython.cfunc
@cython.exceptval(check=False)
def handler_of(number: cython.int) -> sighandler_t:
    action = cython.declare(sigaction_t)
    sigaction(number, NULL, address(action))
    return cython.cast(sighandler_t, cython.cast(p_void, action.sa_handler))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def set_handler(number: cython.int, handler: sighandler_t) -> cython.void:
    action = cython.declare(sigaction_t)
    memset(address(action), 0, sizeof(action))
    action.sa_handler, action.sa_flags = handler, SA_RESTART | SA_ONSTACK
    sigaction(number, address(action), NULL)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def die(_: cython.int) -> cython.void:
    set_handler(SIGTERM, SIG_DFL)
    kill(getpid(), SIGTERM)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def on_signal(number: cython.int) -> cython.void:
    global received
    timer = cython.declare(itimerval)
    if getpid() != guarded_process:  # a child that has no writer yet
        die(number)
    elif not received:
        received = True
        memset(address(timer), 0, sizeof(timer))
        timer.it_value.tv_sec, timer.it_value.tv_usec = GRACE_MICROSECONDS // 1000000, GRACE_MICROSECONDS % 1000000
        set_handler(SIGALRM, die)
        setitimer(ITIMER_REAL, address(timer), NULL)
        # These two may wait for a lock that the interrupted code holds, so they come after the timer.
        Py_AddPendingCall(stop_main_thread, NULL)
        wakeup.set_without_gil()


@cython.cfunc
@cython.exceptval(check=False)
def stop_main_thread(_: p_void) -> cython.int:
    try:
        start_writer()  # it may have been paused for a fork
    except BaseException as error:
        report(error)
    with cython.nogil:
        while received:
            pause()
    return 0


def inherited_environment() -> dict[str, str]:
    """What a child inherits. `os.environ` lacks whatever `putenv` or C code has set."""
    entries = []
    index: cython.Py_ssize_t = 0
    while environ and environ[index]:
        entries.append(cython.cast(bytes, environ[index]))
        index += 1
    parts = [os.fsdecode(entry).partition("=") for entry in entries]
    return {name: value for name, equals, value in parts if name and equals}
