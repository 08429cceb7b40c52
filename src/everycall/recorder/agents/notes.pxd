from libc.stdint cimport uint64_t

from everycall.recorder.monitor.structs cimport Call, Node
from everycall.recorder.retention.kept cimport Kept
from everycall.recorder.runs cimport Run

cdef class Notes:
    cdef readonly Run run
    cdef readonly uint64_t call
    cdef Node *node
    cdef dict naming
    cdef list listeners
    cdef bint is_llm_call
    cdef public object requests

cdef Notes new_notes(Node *node, uint64_t call)
cdef Notes notes_of(Call *call)
cdef Kept keep_from_now(Call *call, str reason)
