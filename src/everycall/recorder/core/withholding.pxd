from everycall.recorder.core.functions cimport Function
from everycall.recorder.core.structs cimport Call
from everycall.recorder.platform.interpreter cimport Frame

cdef hide_unnamed_secrets(Frame *frame, Function function, list values)
cdef int withheld_by_wrapped(Frame *frame, Function function) except -1
cdef withhold_whole_run(Call *handler)
cdef withhold_unstarted(result, int traits)
cdef int withheld_at(Frame *frame) except -1
