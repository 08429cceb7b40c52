from libc.stdint cimport uint64_t

from everycall.content.captured cimport Buffer
from everycall.content.redact.scan cimport Redactor

cdef enum:
    CHUNK_LEVELS = 4

cdef struct Chunks:
    Py_ssize_t starts[CHUNK_LEVELS]

cdef uint64_t quick_hash(const unsigned char *data, Py_ssize_t length) noexcept

cdef class Nodes(Buffer):
    cdef list fresh
    cdef uint64_t *seen
    cdef Py_ssize_t until_pause
    cdef bytes digest(self, Py_ssize_t start)
    cdef bint is_new(self, const unsigned char *cid) noexcept
    cdef bytes store(self, Py_ssize_t start)
    cdef int share(self, Py_ssize_t start) except -1
    cdef bytes finish(self)
    cdef void begin_chunks(self, Chunks *chunks) noexcept
    cdef int end_item(self, Chunks *chunks, uint64_t item_hash, Py_ssize_t weight) except -1
    cdef int forget(self) except -1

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
