from everycall.content.redact.named cimport NamedValues

cdef class Redactor(NamedValues):
    cdef Py_ssize_t until_pause
    cdef Py_ssize_t read_until
    cdef bint scan(self, const unsigned char *text, Py_ssize_t length) except -1
    cdef Py_ssize_t word(self, Py_ssize_t start, Py_ssize_t end, int kinds) except -1
    cdef Py_ssize_t vendor_key(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t key_at(self, Py_ssize_t start) except -1
    cdef Py_ssize_t foreign_name(self, Py_ssize_t start) except -1
    cdef Py_ssize_t address(self, Py_ssize_t sign) except -1
    cdef Py_ssize_t phrase(self, Py_ssize_t start, Py_ssize_t end, object rule) except -1
    cdef Py_ssize_t private_key(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t scheme_token(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t number(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t email(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef Py_ssize_t url(self, Py_ssize_t start) except -1
    cdef bytes window(self, Py_ssize_t start)
