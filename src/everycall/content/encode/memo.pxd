from libc.stdint cimport uint64_t

cdef struct Entry:
    uint64_t key
    Py_ssize_t source_length
    Py_ssize_t encoded_length
    bint redacted
    bint kept

cdef class Memo:
    cdef unsigned char *ring
    cdef uint64_t *slots
    cdef uint64_t written
    cdef Entry *find(self, uint64_t key, const unsigned char *source, Py_ssize_t available) noexcept
    cdef void add(self, Entry entry, const unsigned char *source, const unsigned char *encoded) noexcept
    cdef void forget(self) noexcept
