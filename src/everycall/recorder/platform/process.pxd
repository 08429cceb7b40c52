from everycall.recorder.platform.interpreter cimport PyThreadState

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*)() noexcept, void (*)() noexcept, void (*)() noexcept)

cdef extern from "Python.h":
    PyThreadState *PyGILState_GetThisThreadState() nogil
    int Py_IsInitialized() nogil

cdef extern from "Python.h":
    """
    #ifdef __APPLE__
    #include <crt_externs.h>
    #define environ (*_NSGetEnviron())
    #else
    extern char **environ;
    #endif
    """
    char **environ
