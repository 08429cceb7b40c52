# cython: boundscheck=False, wraparound=False
"""The flat copy of a value that passes from the program's thread to the writer's.

It is JSON in which scalars may be binary tokens (see snapshot.pxd), so copying a string is one memcpy and the
encoder reads snapshots and wire bodies with the same parser. It holds no Python object of the program.
"""

import cython
from cython.cimports.cpython.mem import PyMem_Free, PyMem_Realloc
from cython.cimports.everycall.content.snapshot import (
    TEXT_UTF8,
    TOKEN_HEADER,
    PyUnicode_DATA,
    PyUnicode_IS_ASCII,
    PyUnicode_KIND,
)
from cython.cimports.libc.string import memcpy


@cython.cclass
class Buffer:
    """Growable bytes."""

    def __dealloc__(self) -> None:
        PyMem_Free(self.data)

    def resize(self, capacity: cython.Py_ssize_t) -> cython.int:
        data: cython.p_void = PyMem_Realloc(self.data, capacity)
        if data == cython.NULL:
            raise MemoryError
        self.data = cython.cast(cython.p_uchar, data)
        self.capacity = capacity
        return 0

    def grow(self, extra: cython.Py_ssize_t) -> cython.int:
        """Make room for `extra` more bytes."""
        if self.used + extra > self.capacity:
            self.resize(max(self.used + extra + 160, 2 * self.capacity))
        return 0

    def put(self, byte: cython.uchar) -> cython.int:
        if self.used == self.capacity:
            self.grow(1)
        self.data[self.used] = byte
        self.used += 1
        return 0

    def write(self, source: cython.p_const_void, length: cython.Py_ssize_t) -> cython.int:
        if self.used + length > self.capacity:
            self.grow(length)
        memcpy(self.data + self.used, source, length)
        self.used += length
        return 0

    def add(self, text: bytes) -> cython.int:
        return self.write(cython.cast(cython.p_char, text), len(text))

    def token(self, kind: cython.uchar, source: cython.p_const_void, length: cython.Py_ssize_t) -> cython.int:
        if self.used + TOKEN_HEADER + length > self.capacity:
            self.grow(TOKEN_HEADER + length)
        header: cython.longlong = length
        at: cython.p_uchar = self.data + self.used
        at[0] = kind
        memcpy(at + 1, cython.address(header), 8)
        memcpy(at + TOKEN_HEADER, source, length)
        self.used += TOKEN_HEADER + length
        return 0


@cython.cclass
class Snapshot(Buffer):
    """One captured value. `incomplete` says that it was cut; `absent` is its state if there is no copy at all."""

    @property
    def size(self) -> int:
        """About how many bytes of memory it holds."""
        return self.capacity + 64

    def text(self, text: object, length: cython.Py_ssize_t) -> cython.int:
        """Add the first characters of a string, as CPython holds them."""
        if PyUnicode_IS_ASCII(text):
            return self.token(TEXT_UTF8, PyUnicode_DATA(text), length)
        return self.token(PyUnicode_KIND(text), PyUnicode_DATA(text), length * PyUnicode_KIND(text))

    def integer(self, number: cython.longlong) -> cython.int:
        """Add a number's digits, and return how many bytes they took."""
        digits = cython.declare(cython.char[24])
        at: cython.int = 24
        rest: cython.ulonglong = -cython.cast(cython.ulonglong, number) if number < 0 else number
        while rest or at == 24:
            at -= 1
            digits[at] = ord("0") + rest % 10
            rest //= 10
        if number < 0:
            at -= 1
            digits[at] = ord("-")
        self.write(cython.address(digits[at]), 24 - at)
        return 24 - at
