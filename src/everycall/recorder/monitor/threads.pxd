from libc.stdint cimport int64_t, uint64_t

from everycall.recorder.monitor.links cimport Link
from everycall.recorder.runs cimport Batch, Record
from everycall.recorder.monitor.structs cimport Call, Node

cdef class LogicalThread(Record):
    cdef uint64_t number, parent_thread, parent_call, first_call
    cdef Node *node
    cdef object name
    cdef str status
    cdef int64_t born, ended, started_at
    cdef bint retained
    cdef retain(self)
    cpdef prepare(self, Batch batch)
    cpdef fact(self, Batch batch)

cdef join_thread(Call *call, Link link)
cdef end_thread(Call *call, int ending, int64_t at)
cdef LogicalThread thread_of(Call *call)
