# cython: binding=False
"""The recorder's own threads, on which none of the program's code may run, and how other threads wake them.

CPython runs the garbage collector, and with it the program's finalizers, on whichever thread's allocation takes a
counter past a threshold. So while one of these threads runs Python code, that counter is held far below zero. It
is put back whenever they all wait, and the program's next allocation then starts the collection that is due.
"""

from __future__ import annotations

import _thread
import os
import sys
from types import MethodType

import cython
from cython import NULL, address, cast, p_void, pointer
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.cpython.object import PyObject, PyObject_Call, PyTypeObject, visitproc
from cython.cimports.cpython.pythread import (
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.everycall.recorder.platform.clock import system_now
from cython.cimports.everycall.recorder.platform.faults import own_threads, report
from cython.cimports.everycall.recorder.platform.interpreter import (
    Generation,
    Py_AddPendingCall,
    PyGC_Disable,
    PyGC_Enable,
    PyObject_GC_Track,
    PyObject_GC_UnTrack,
    PyThread_get_thread_ident,
    PyThreadState_EnterTracing,
    PyThreadState_Get,
    generations,
)
from cython.cimports.everycall.recorder.platform.threads import (
    PY_LOCK_ACQUIRED,
    PY_LOCK_INTR,
    Py_MakePendingCalls,
    PyThread_acquire_lock_timed,
    exchange,
    pthread_sigmask,
)
from cython.cimports.libc.stdint import int64_t
from cython.cimports.posix.signal import SIG_BLOCK, sigfillset, sigset_t

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# After this many allocations the collector runs all the same, so a thread that is stuck cannot stop it for good.
DEFERRED_ALLOCATIONS = cython.declare(cython.int, 1 << 22)
# The program may have set the recursion limit very low.
EXTRA_FRAMES = cython.declare(cython.int, 300)
MOST_TRIES = 100_000

# Those of the recorder's threads that are not waiting.
busy = cython.declare(set, set())
allocations_before = cython.declare(cython.int, 0)


def start_thread(work: Callable[[], None]) -> None:
    """`threading` does not list it, nothing joins it at exit, and it gets no signal and no tracer's events."""
    _thread.start_new_thread(_run, (work,))


def _run(work: Callable[[], None]) -> None:
    signals = cython.declare(sigset_t)
    sigfillset(address(signals))
    pthread_sigmask(SIG_BLOCK, address(signals), NULL)
    PyThreadState_EnterTracing(PyThreadState_Get())
    PyThreadState_Get().py_recursion_remaining += EXTRA_FRAMES
    own_threads.add(thread_id())
    defer_collection()
    try:
        work()
    except BaseException as error:
        report(error)
    finally:
        own_threads.discard(thread_id())
        allow_collection()


def thread_id() -> int:
    return int(PyThread_get_thread_ident())


def wait_until_gone(system_thread: int, seconds: cython.double) -> None:
    """The system counts a thread for a moment after its last line."""
    deadline: cython.double = system_now() + seconds * 1e9
    while os.path.exists(f"/proc/self/task/{system_thread}") and system_now() < deadline:
        os.sched_yield()


def forget_all() -> None:
    """A forked child has none of its parent's other threads."""
    own_threads.clear()
    busy.clear()
    restore_counter()


@cython.cfunc
def defer_collection() -> None:
    busy.add(PyThread_get_thread_ident())
    lower_counter()
    PyObject_GC_UnTrack(cast(p_void, collection_watch))
    PyObject_GC_Track(cast(p_void, collection_watch))
    # A collection may have been scheduled already. Checking for signals takes it up, so it must find nothing due.
    older: pointer[Generation] = generations + 1
    was_enabled: cython.bint = PyGC_Disable()
    middle, old, older[0].count, older[1].count = older[0].count, older[1].count, 0, 0
    PyErr_CheckSignals()
    older[0].count, older[1].count = middle, old
    if was_enabled:
        PyGC_Enable()


@cython.cfunc
def allow_collection() -> cython.bint:
    """Say whether this thread had deferred it."""
    if not busy or PyThread_get_thread_ident() not in busy:
        return False
    busy.remove(PyThread_get_thread_ident())
    restore_counter()
    return True


@cython.cfunc
@cython.exceptval(check=False)
def lower_counter() -> cython.void:
    global allocations_before
    if busy and generations.count >= 0:
        allocations_before, generations.count = generations.count, -DEFERRED_ALLOCATIONS


@cython.cfunc
@cython.exceptval(check=False)
def restore_counter() -> cython.void:
    if not busy and generations.count < 0:
        count: cython.int = allocations_before + generations.count + DEFERRED_ALLOCATIONS
        generations.count = min(count, max(allocations_before, generations.threshold))


@cython.cclass
class CollectionWatch:
    """`gc.collect()` sets the counter to zero, and then visits this object, which lowers it again."""

    tracked: object  # a class with no references would be hidden from the collector


@cython.cfunc
@cython.exceptval(-1, check=False)
def on_collection(_: pointer[PyObject], visit: visitproc, argument: p_void) -> cython.int:
    lower_counter()
    return 0


collection_watch = cython.declare(object, CollectionWatch())
cast(pointer[PyTypeObject], CollectionWatch).tp_traverse = on_collection


@cython.cclass
class Blocking:
    """A function that may wait for the system. Meanwhile the program's threads may collect garbage."""

    function: Any

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    def __call__(self, *args: object, **kwargs: object) -> Any:
        deferring: cython.bint = allow_collection()
        try:
            # `**kwargs` would make a copy, which may schedule a collection that TLS's check for signals then runs.
            return PyObject_Call(self.function, args, kwargs)
        finally:
            if deferring:
                defer_collection()

    def __get__(self, instance: object, _: object) -> object:
        return self if instance is None else MethodType(self, instance)


@cython.cclass
class Wakeup:
    """Wakes one waiting thread from anywhere: a finalizer, a greenlet, or a C signal handler without the GIL."""

    def __cinit__(self) -> None:
        self.lock = PyThread_allocate_lock()
        if not self.lock:
            raise MemoryError
        PyThread_acquire_lock(self.lock, 0)

    def __dealloc__(self) -> None:
        if self.lock:
            PyThread_free_lock(self.lock)

    def set_without_gil(self) -> cython.void:
        if not exchange(address(self.is_set), 1):
            PyThread_release_lock(self.lock)

    def set(self) -> None:
        self.set_without_gil()

    def wait(self, seconds: cython.double) -> bool:
        """Whether it was set since the last wait, or is in time."""
        deadline: int64_t = system_now() + cast(int64_t, seconds * 1e9)
        status: cython.int = PY_LOCK_INTR
        deferring: cython.bint = allow_collection()
        while status == PY_LOCK_INTR:
            microseconds: int64_t = max(deadline - system_now(), 0) // 1000
            with cython.nogil:
                status = PyThread_acquire_lock_timed(self.lock, microseconds, 1)
            if status == PY_LOCK_INTR:
                Py_MakePendingCalls()
        if deferring:
            defer_collection()
        if status == PY_LOCK_ACQUIRED:
            self.is_set = 0
        return bool(status == PY_LOCK_ACQUIRED)


def when_back_in(frame: FrameType | None, action: Callable[[], None], tries: int = MOST_TRIES) -> None:
    """Run the action on the main thread once the C function that the frame is calling has returned."""
    job = (frame, action, tries)
    if Py_AddPendingCall(try_pending_job, cast(p_void, job)) == 0:
        Py_INCREF(job)
    else:
        action()


@cython.cfunc
@cython.exceptval(check=False)
def try_pending_job(reference: p_void) -> cython.int:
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
