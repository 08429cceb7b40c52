from libc.stdint cimport uint64_t

from everycall.recorder.core.links cimport Link
from everycall.recorder.core.retained cimport RetainedCall
from everycall.recorder.core.state cimport Run
from everycall.recorder.core.structs cimport Call, Node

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
cdef RetainedCall keep_from_now(Call *call, str reason)

cdef dict naming_at(Call *caller, Link link)

cdef class Origin:
    cdef readonly Notes notes
    cdef readonly bint in_project
    cdef int withheld
    cdef dict naming
    cdef Call *call

cdef Call *working_for(Call *caller, Link link) noexcept
cdef Origin origin_of(Call *call)
cpdef Origin origin_here()
