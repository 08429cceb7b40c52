from everycall.recorder.monitor.interpreter cimport PyThreadState

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*)() noexcept, void (*)() noexcept, void (*)() noexcept)

cdef extern from "Python.h":
    PyThreadState *PyGILState_GetThisThreadState() nogil
    int Py_IsInitialized() nogil
