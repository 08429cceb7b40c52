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
