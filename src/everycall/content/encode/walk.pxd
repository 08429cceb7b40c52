from libc.stdint cimport uint64_t
from everycall.content.encode.memo cimport Memo
from everycall.content.encode.nodes cimport Nodes
from everycall.content.encode.reader cimport Reader
from everycall.content.encode.scalars cimport Scalars
from everycall.content.redact.scan cimport Redactor

cdef class Walk:
    cdef Reader reader
    cdef Nodes out
    cdef Scalars scalars
    cdef Redactor redactor
    cdef Memo memo
    cdef bint strict
    cdef bint withholding
    cdef int depth
    cdef Py_ssize_t removed
    cdef Py_ssize_t kept
    cdef Py_ssize_t parts
    cdef bytes run(self, const unsigned char *source, Py_ssize_t length, bint is_snapshot)
    cdef int value(self, bint in_list) except -1
    cdef int scalar(self, unsigned char first) except -1
    cdef int remembered(self, uint64_t context) except -1
    cdef int sequence(self, bint in_list) except -1
    cdef int mapping(self) except -1
    cdef int key(self) except -2
    cdef int field(self, int flags) except -1
    cdef int named_level(self, bint only_option) except -1
    cdef int next_name(self) except -1
    cdef bint holds_secret(self, int level) except -1
    cdef bint is_schema(self) except -1
    cdef int remove(self) except -1
