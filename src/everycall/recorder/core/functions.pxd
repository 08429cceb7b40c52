from libc.stdint cimport uint64_t

from everycall.recorder.platform.interpreter cimport Frame

cdef class Function:
    cdef readonly uint64_t id
    cdef readonly int traits
    cdef readonly str fqn, kind
    cdef bint unfiltered  # its name is the program's text, which the writer has yet to redact
    cdef readonly object code, source
    cdef readonly tuple reasons, parameters, tool_names
    cdef object weak  # to the program's code object, of which `code` is a copy
    cdef tuple rebound, cells
    cdef dict sites
    cdef Site site_at(self, Frame *frame)
    cpdef apply(self, marks)

cdef class Site:
    cdef readonly uint64_t id
    cdef readonly object source
    cdef readonly int line, column, end_line, end_column

cdef uint64_t stable_id(str text)
cpdef Function synthetic(str name)
