cdef class Tagged:
    cdef readonly bytes text
    cdef readonly bint is_content

cdef class Opener:
    cdef object is_project_module
    cdef dict plans
    cdef object open(self, object obj, Py_ssize_t most)
    cdef Tagged opaque(self, object obj)
    cdef object plan(self, object cls)
