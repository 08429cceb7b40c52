from everycall.recorder.redaction.fields cimport Fields
from everycall.recorder.snapshot cimport Buffer

# Kinds of byte.
cdef enum:
    LETTER = 1
    DIGIT = 2
    JOINER = 4
    WORD = 7
    BLANK = 8
    LINE_END = 16
    QUOTE = 32
    SLASH = 64
    AFTER_NAME = 128
    HEX = 256
    BASE64 = 512

cdef int KINDS[256]

# How a value follows its name.
cdef enum:
    EQUALS
    COLON
    QUERY
    ELEMENT
    LITERAL

cdef class NamedValues:
    cdef Fields fields
    cdef Buffer clean
    cdef const unsigned char *text
    cdef Py_ssize_t length
    cdef Py_ssize_t copied
    cdef Py_ssize_t hide(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t assignment(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t bare_value(self, Py_ssize_t name, Py_ssize_t start, int level, int style) except -1
    cdef Py_ssize_t bare_end(self, Py_ssize_t at, int style) noexcept
    cdef Py_ssize_t quoted_end(self, Py_ssize_t quote, Py_ssize_t slashes) noexcept
    cdef Py_ssize_t bracket_end(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t skip(self, Py_ssize_t at, int kinds) noexcept
    cdef unsigned char at(self, Py_ssize_t index) noexcept
    cdef bint has(self, Py_ssize_t index, bytes expected) noexcept
    cdef bint opens_pair(self, Py_ssize_t name) noexcept
