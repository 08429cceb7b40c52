from everycall.content.snapshot cimport Buffer

cdef class Reader:
    cdef const unsigned char *at
    cdef const unsigned char *end
    cdef bint is_snapshot
    cdef const unsigned char *text
    cdef Py_ssize_t length
    cdef bint has_surrogates
    cdef Buffer unescaped
    cdef bytes converted
    cdef unsigned char peek(self) noexcept
    cdef bint take(self, unsigned char expected) noexcept
    cdef int expect(self, unsigned char expected) except -1
    cdef bint at_string(self) noexcept
    cdef unsigned char token(self) except 0
    cdef int string(self) except -1
    cdef int json_string(self) except -1
    cdef int escape(self) except -1
    cdef unsigned int code_unit(self) except? 0
    cdef int convert(self, object text) except -1
    cdef bint literal(self) except -1
    cdef int skip(self) except -1
