from everycall.recorder.redaction_fields cimport Fields
from everycall.recorder.snapshot cimport Buffer

cdef class Redactor:
    cdef Fields fields
    cdef Buffer clean
    cdef const unsigned char *text
    cdef Py_ssize_t length
    cdef Py_ssize_t copied
    cdef Py_ssize_t until_pause
    cdef bint scan(self, const unsigned char *text, Py_ssize_t length) except -1
    cdef Py_ssize_t hide(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t word(self, Py_ssize_t start, Py_ssize_t end, int kinds) except -1
    cdef Py_ssize_t vendor_key(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t private_key(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t scheme_token(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t number(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t email(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t url(self, Py_ssize_t start) except -1
    cdef Py_ssize_t assignment(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t bare_value(self, Py_ssize_t name, Py_ssize_t start, int level, int style) except -1
    cdef Py_ssize_t bare_end(self, Py_ssize_t at, int style) noexcept
    cdef Py_ssize_t quoted_end(self, Py_ssize_t quote, Py_ssize_t slashes) noexcept
    cdef Py_ssize_t bracket_end(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t skip(self, Py_ssize_t at, int kinds) noexcept
    cdef unsigned char at(self, Py_ssize_t index) noexcept
    cdef bint has(self, Py_ssize_t index, bytes expected) noexcept
    cdef bytes window(self, Py_ssize_t start)
