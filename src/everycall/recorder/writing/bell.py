# cython: binding=False
"""Wake one waiting thread from anywhere: a finalizer, a greenlet, or a C signal handler without the GIL."""

from time import monotonic

import cython
from cython.cimports.cpython.pythread import (
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)
from cython.cimports.everycall.recorder.writing.bell import (
    PY_LOCK_ACQUIRED,
    PY_LOCK_INTR,
    Py_MakePendingCalls,
    PyThread_acquire_lock_timed,
    exchange,
)


@cython.cclass
class Bell:
    def __cinit__(self) -> None:
        self.lock = PyThread_allocate_lock()
        if not self.lock:
            raise MemoryError
        PyThread_acquire_lock(self.lock, 0)

    def __dealloc__(self) -> None:
        if self.lock:
            PyThread_free_lock(self.lock)

    def strike(self) -> cython.void:
        if not exchange(cython.address(self.rung), 1):
            PyThread_release_lock(self.lock)

    def ring(self) -> None:
        self.strike()

    def wait(self, seconds: cython.double) -> bool:
        """Whether it has rung since the last wait, or does in time."""
        deadline: cython.double = monotonic() + seconds
        status: cython.int
        while True:
            with cython.nogil:
                status = PyThread_acquire_lock_timed(self.lock, cython.cast(cython.longlong, max(seconds, 0) * 1e6), 1)
            if status != PY_LOCK_INTR:
                break
            Py_MakePendingCalls()
            seconds = deadline - monotonic()
        if status == PY_LOCK_ACQUIRED:
            self.rung = 0
        return bool(status == PY_LOCK_ACQUIRED)
