cdef class Body:
    cdef bytearray data
    cdef bint is_cut
    cdef object source
    cdef add(self, chunk)
    cdef release(self)
