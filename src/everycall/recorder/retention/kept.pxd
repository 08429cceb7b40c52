from libc.stdint cimport int64_t, uint64_t

from everycall.recorder.monitor.functions cimport Function, Site
from everycall.recorder.monitor.interpreter cimport Frame
from everycall.recorder.runs cimport Batch, Record, Run, Value
from everycall.recorder.monitor.structs cimport Call, Held, Node

cdef class Kept(Record):
    cdef readonly uint64_t call, parent_call, thread
    cdef Node *node
    cdef readonly Function function
    cdef Site site
    cdef int withheld
    cdef int64_t born, started_at, ended_at, duration
    cdef readonly str status
    cdef tuple reasons
    cdef public Value arguments, result, error
    cdef public str taken_at
    cdef list omitted
    cdef uint64_t error_number
    cdef str error_type
    cpdef add_reason(self, str reason)
    cdef take_arguments(self, Frame *frame, Held *held, str taken_at)
    cdef end(self, int ending, int64_t at, int64_t duration)
    cpdef prepare(self, Batch batch)
    cpdef fact(self, Batch batch)

cdef Kept new_kept(
    Node *node, Function function, int traits, uint64_t call, uint64_t parent_call, uint64_t thread, int64_t born
)
cdef Kept kept_of(Call *call)
cdef Kept keep(Call *call, str reason)
cdef int64_t oldest_generation(Batch batch, Value one, Value other, Value third) noexcept
