from everycall.recorder.monitor.interpreter cimport Frame

cdef class Watch:
    cdef str suffix
    cdef object started, resumed, yielded, returned, raised

cdef Watch watch_for(code)
cdef object local_in(Frame *frame, str name)
