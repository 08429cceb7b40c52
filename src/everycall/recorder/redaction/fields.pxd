# The levels of names.py, and flags above them.
cdef enum:
    HARMLESS = 0
    PERSONAL = 1
    SECRET_TEXT = 2
    SECRET = 3
    SECRET_LINE = 4
    LEVEL = 7
    INERT = 8

cdef class Fields:
    cdef dict known
    cdef frozenset redacted
    cdef frozenset inert
    cdef bint hides_personal
    cdef int classify(self, const unsigned char *name, Py_ssize_t length) except -1
    cdef int learn(self, bytes name) except -1
