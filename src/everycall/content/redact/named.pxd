from everycall.content.captured cimport Buffer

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

# The styles of heuristics.py.
cdef enum:
    EQUALS, ASSIGNED, COLON, QUERY, ELEMENT, LITERAL, OPTION, SPACED, ARGUMENT

cdef class NamedValues:
    cdef Fields fields
    cdef Buffer clean
    cdef const unsigned char *text
    cdef Py_ssize_t length
    cdef Py_ssize_t copied
    cdef int named
    cdef Py_ssize_t named_until
    cdef Py_ssize_t hide(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t assignment(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef int paired_level(self, Py_ssize_t start, Py_ssize_t end, Py_ssize_t value) except -1
    cdef Py_ssize_t value(self, Py_ssize_t name, Py_ssize_t end, Py_ssize_t at, int level, int style) except -1
    cdef Py_ssize_t block(self, Py_ssize_t name, Py_ssize_t at, int level) except -1
    cdef Py_ssize_t bare_end(self, Py_ssize_t at, Py_ssize_t limit, int style) noexcept
    cdef bint ends_word(self, Py_ssize_t at) noexcept
    cdef bint starts_pair(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t quoted_end(self, Py_ssize_t quote, Py_ssize_t slashes) noexcept
    cdef Py_ssize_t data_end(self, Py_ssize_t start, int level, bytes name) except -1
    cdef Py_ssize_t line_end(self, Py_ssize_t at, Py_ssize_t most) noexcept
    cdef Py_ssize_t line_start(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t next_line(self, Py_ssize_t end) noexcept
    cdef bint is_wide_colon(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t skip(self, Py_ssize_t at, int kinds) noexcept
    cdef unsigned char at(self, Py_ssize_t index) noexcept
    cdef bint has(self, Py_ssize_t index, bytes expected) noexcept
    cdef bint opens_pair(self, Py_ssize_t name) noexcept

# The levels of names.py, and flags above them.
cdef enum:
    HARMLESS = 0
    PERSONAL = 1
    KEY_LIKE = 2
    TOKEN = 3
    SECRET_TEXT = 4
    SECRET = 5
    LISTED = 7
    LEVEL = 7
    INERT = 8

cdef class Fields:
    cdef dict known
    cdef frozenset redacted
    cdef frozenset inert
    cdef bint hides_personal
    cdef unsigned int trigrams[1024]
    cdef int expect(self, bytes stem) except -1
    cdef int classify(self, const unsigned char *name, Py_ssize_t length) except -1
    cdef int learn(self, bytes name) except -1
