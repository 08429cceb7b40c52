cdef extern from "Python.h":
    """
    #if PY_VERSION_HEX < 0x030D0000
    #include <frameobject.h>
    #define everycall_store_locals(frame) PyFrame_LocalsToFast((PyFrameObject *)(frame), 0)
    #else
    #define everycall_store_locals(frame)
    #endif
    #ifdef __APPLE__
    #include <crt_externs.h>
    #define environ (*_NSGetEnviron())
    #else
    extern char **environ;
    #endif
    """
    void everycall_store_locals(object frame)
    char **environ
