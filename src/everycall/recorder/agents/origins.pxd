from everycall.recorder.agents.notes cimport Notes
from everycall.recorder.monitor.links cimport Link
from everycall.recorder.monitor.structs cimport Call

cdef class Origin:
    cdef readonly Notes notes
    cdef readonly bint in_project
    cdef int withheld
    cdef dict naming
    cdef Call *call

cdef Call *working_for(Call *caller, Link link) noexcept
cdef Origin origin_of(Call *call)
cpdef Origin origin_here()
