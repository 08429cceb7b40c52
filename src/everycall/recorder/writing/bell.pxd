from cpython.pythread cimport PyThread_type_lock

cdef extern from "Python.h":
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible) nogil
    int Py_MakePendingCalls() except -1
    enum: PY_LOCK_ACQUIRED, PY_LOCK_INTR
    int exchange "__sync_lock_test_and_set" (int *, int) nogil

cdef class Bell:
    cdef PyThread_type_lock lock
    cdef int rung
    cdef void strike(self) noexcept nogil
