cdef int ending_of(BaseException error) except -1
cdef str name_of(kind)
cpdef bint is_clean_exit(BaseException error) except -1
