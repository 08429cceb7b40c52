from cpython.pythread cimport PyThread_type_lock
from posix.signal cimport sigset_t

cdef extern from "<signal.h>":
    int pthread_sigmask(int, sigset_t *, sigset_t *)

cdef extern from "Python.h":
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible) nogil
    int Py_MakePendingCalls() except -1
    enum: PY_LOCK_ACQUIRED, PY_LOCK_INTR
    int exchange "__sync_lock_test_and_set" (int *, int) nogil

cdef class Wakeup:
    cdef PyThread_type_lock lock
    cdef int is_set
    cdef void set_without_gil(self) noexcept nogil
