cdef extern from "Python.h":
    int PyUnicode_KIND(object text)
    void *PyUnicode_DATA(object text)
    bint PyUnicode_IS_ASCII(object text)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)
    object PyUnicode_FromKindAndData(int kind, const void *data, Py_ssize_t length)

cdef enum:
    MAX_DEPTH = 64

# A token is one of these bytes, an 8-byte length and that many bytes.
cdef enum:
    TEXT_LATIN1 = 1  # the three widths of CPython's strings, by their size
    TEXT_UCS2 = 2
    TEXT_UTF8 = 3
    TEXT_UCS4 = 4
    BINARY = 5
    FLOAT = 6
    CUT = 7  # the full length of the text or bytes whose start is the next token
    TAGGED = 8  # JSON text that needs no scrubbing
    STRUCTURE = 11  # JSON text that is not content at all, so even `strict` keeps it
    LAST_TOKEN = 11
    TOKEN_HEADER = 9

cdef class Buffer:
    cdef unsigned char *data
    cdef Py_ssize_t used
    cdef Py_ssize_t capacity
    cdef int grow(self, Py_ssize_t extra) except -1
    cdef int put(self, unsigned char byte) except -1
    cdef int write(self, const void *source, Py_ssize_t length) except -1
    cdef int add(self, bytes text) except -1
    cdef int token(self, unsigned char kind, const void *source, Py_ssize_t length) except -1
    cdef int resize(self, Py_ssize_t capacity) except -1

cdef class CapturedValue(Buffer):
    cdef bint incomplete
    cdef str absent
    cdef int text(self, object text, Py_ssize_t length) except -1
    cdef int integer(self, long long number) except -1

cdef class Tagged:
    cdef readonly bytes text
    cdef readonly bint is_content

cdef class Reader:
    cdef const unsigned char *at
    cdef const unsigned char *end
    cdef bint is_captured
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
