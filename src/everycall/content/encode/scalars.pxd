from everycall.content.encode.nodes cimport Nodes
from everycall.content.redact.scan cimport Redactor

cdef class Scalars:
    cdef Nodes out
    cdef Redactor redactor
    cdef bint text(self, const unsigned char *text, Py_ssize_t length, long long full_length, bint surrogates) except -1
    cdef bint binary(self, const unsigned char *data, Py_ssize_t length, long long full_length) except -1
    cdef int number(self, double value) except -1
    cdef int quoted(self, const unsigned char *text, Py_ssize_t length) except -1
    cdef int escaped(self, const unsigned char *text, Py_ssize_t length) except -1
    cdef int piece(self, const unsigned char *text, Py_ssize_t length) except -1
    cdef int tagged(self, bytes opening, bytes text) except -1
