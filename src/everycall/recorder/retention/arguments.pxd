from everycall.recorder.monitor.functions cimport Function
from everycall.recorder.monitor.interpreter cimport Frame
from everycall.recorder.monitor.structs cimport Held

cdef void hold_arguments(Held *held, Frame *frame, Function function) noexcept
cdef void copy_held(Held *target, Held *source) noexcept
cdef Py_ssize_t held_length(Held *held) noexcept
cdef void drop_held(Held *held) noexcept
cdef list read_arguments(Frame *frame, Function function, Held *held)
cdef int withheld_by_wrapped(Frame *frame, Function function) except -1
cdef list at_their_defaults(Frame *frame, Function function, list values)
