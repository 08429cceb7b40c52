# cython: binding=False
"""Put off a default SIGTERM until the record is written.

The handler is installed below Python's `signal` module, and only while the signal has its default action, so the
program sees none and its own replaces it. It stops the main thread, wakes the writer, and sets a timer that ends the
process whatever becomes of those two.
"""

from __future__ import annotations

import cython
from cython import NULL, address, p_void, sizeof
from cython.cimports.everycall.recorder.faults import report
from cython.cimports.everycall.recorder.monitor.interpreter import Py_AddPendingCall
from cython.cimports.everycall.recorder.platform.threads import Wakeup
from cython.cimports.libc.signal import SIG_DFL, SIGALRM, SIGTERM, sighandler_t
from cython.cimports.libc.string import memset
from cython.cimports.posix.signal import SA_ONSTACK, SA_RESTART, kill, sigaction, sigaction_t
from cython.cimports.posix.time import ITIMER_REAL, itimerval, setitimer
from cython.cimports.posix.unistd import getpid, pause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The process must be gone within 2 s.
GRACE_MICROSECONDS = cython.declare(cython.int, 1_800_000)

guarded_process = cython.declare(cython.int, 0)
received = cython.declare(cython.bint, False)
wakeup = cython.declare(Wakeup, None)
start_writer = cython.declare(object, None)


def guard(writer_wakeup: Wakeup, resume_writer: Callable[[], None]) -> None:
    """When it is woken and `was_received()`, the writer is to finish and call `stand_down`."""
    global guarded_process, received, wakeup, start_writer
    wakeup, start_writer, received = writer_wakeup, resume_writer, False
    # Process 1, as in a container, ignores a default SIGTERM.
    guarded_process = 0 if getpid() == 1 else getpid()
    renew()


def renew() -> None:
    """Install the handler if the signal has its default action, as it may have again."""
    if guarded_process and handler_of(SIGTERM) == SIG_DFL:
        set_handler(SIGTERM, on_signal)


def was_received() -> bool:
    return bool(received)


def stand_down() -> None:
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
