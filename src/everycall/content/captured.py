# cython: boundscheck=False, wraparound=False
"""The flat copy of a value that passes from the program's thread to the writer's.

It is JSON in which scalars may be binary tokens (see captured.pxd), so copying a string is one memcpy and the
encoder reads captured values and wire bodies with the same parser. It holds no Python object of the program.
"""

import cython
from cython.cimports.cpython.mem import PyMem_Free, PyMem_Realloc
from cython.cimports.cpython.unicode import PyUnicode_AsUTF8String, PyUnicode_DecodeUTF8
from cython.cimports.everycall.content.captured import (
    CUT,
    LAST_TOKEN,
    TEXT_LATIN1,
    TEXT_UCS4,
    TEXT_UTF8,
    TOKEN_HEADER,
    PyUnicode_DATA,
    PyUnicode_FromKindAndData,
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
class CapturedValue(Buffer):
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


@cython.cclass
class Tagged:
    """JSON text that the recorder made itself."""

    def __init__(self, text: str, is_content: cython.bint = True) -> None:
        self.text = text.encode()
        self.is_content = is_content


# A longer integer may need the form that capture gives it.
MAX_NUMBER = cython.declare(cython.Py_ssize_t, 3000)
UNESCAPED = cython.declare(cython.uchar[256])
for _letter, _byte in zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True):
    UNESCAPED[_letter] = _byte
ENDS_TEXT = cython.declare(cython.uchar[256])
for _byte in range(128):
    ENDS_TEXT[_byte] = _byte < ord(" ") or chr(_byte) in '"\\'


class Irregular(Exception):
    """The input is not plain, shallow UTF-8 JSON."""


@cython.final
@cython.cclass
class Reader:
    """Reads the tokens of a captured value or of JSON from the wire. The last one is in `text` and `length`."""

    def __init__(self) -> None:
        self.unescaped = Buffer()

    def peek(self) -> cython.uchar:
        """The first byte of the next token, or 0 at the end. Only a captured value can show a binary token."""
        if self.is_captured:
            return self.at[0] if self.at < self.end else 0
        while self.at < self.end and self.at[0] in b" \t\r\n":
            self.at += 1
        return self.at[0] if self.at < self.end and self.at[0] > LAST_TOKEN else 0

    def take(self, expected: cython.uchar) -> cython.bint:
        if self.peek() != expected:
            return False
        self.at += 1
        return True

    def expect(self, expected: cython.uchar) -> cython.int:
        if not self.take(expected):
            raise Irregular
        return 0

    def at_string(self) -> cython.bint:
        first: cython.uchar = self.peek()
        return first == ord('"') or TEXT_LATIN1 <= first <= TEXT_UCS4

    def token(self) -> cython.uchar:
        kind: cython.uchar = self.at[0]
        length: cython.longlong = 0
        memcpy(cython.address(length), self.at + 1, 8)
        self.text, self.length = self.at + TOKEN_HEADER, length
        self.at = self.text + length
        return kind

    def string(self) -> cython.int:
        """Read a string as UTF-8, in which lone surrogates are encoded like other characters."""
        self.has_surrogates = False
        if not self.at_string():
            raise Irregular
        if not self.is_captured:
            return self.json_string()
        kind: cython.uchar = self.token()
        if kind != TEXT_UTF8:
            # Copied first, because wide characters must be aligned.
            self.unescaped.used = 0
            self.unescaped.write(self.text, self.length)
            self.convert(PyUnicode_FromKindAndData(kind, self.unescaped.data, self.length // kind))
        return 0

    def convert(self, text: object) -> cython.int:
        try:
            self.converted = PyUnicode_AsUTF8String(text)
        except UnicodeEncodeError:
            self.converted = text.encode(errors="surrogatepass")
            self.has_surrogates = True
        self.text, self.length = self.converted, len(self.converted)
        return 0

    def json_string(self) -> cython.int:
        bits: cython.uchar = 0
        self.unescaped.used = 0
        self.at += 1
        while True:
            start: cython.p_const_uchar = self.at
            at: cython.p_const_uchar = start
            while at < self.end and not ENDS_TEXT[at[0]]:
                bits |= at[0]
                at += 1
            if at == self.end or at[0] < ord(" "):
                raise Irregular
            self.at = at + 1
            if at[0] == ord('"') and not self.unescaped.used:
                self.text, self.length = start, at - start
                break
            self.unescaped.write(start, at - start)
            if at[0] == ord('"'):
                self.text, self.length = self.unescaped.data, self.unescaped.used
                break
            self.escape()
        if bits > 127:
            try:
                PyUnicode_DecodeUTF8(cython.cast(cython.p_char, self.text), self.length, cython.NULL)
            except UnicodeDecodeError:
                raise Irregular from None
        return 0

    def escape(self) -> cython.int:
        out: Buffer = self.unescaped
        if self.at < self.end and UNESCAPED[self.at[0]]:
            out.put(UNESCAPED[self.at[0]])
            self.at += 1
            return 0
        code: cython.uint = self.code_unit()
        if 0xD800 <= code <= 0xDFFF:
            if self.at == self.end or self.at[0] != ord("\\"):
                raise Irregular
            self.at += 1
            low: cython.uint = self.code_unit()
            if code > 0xDBFF or not 0xDC00 <= low <= 0xDFFF:
                raise Irregular
            code = 0x10000 + ((code - 0xD800) << 10) + low - 0xDC00
        if code < 0x80:
            return out.put(code)
        trailing: cython.int = 1 if code < 0x800 else 2 if code < 0x10000 else 3
        out.put((0xFF80 >> trailing & 0xFF) | code >> 6 * trailing)
        while trailing:
            trailing -= 1
            out.put(0x80 | code >> 6 * trailing & 0x3F)
        return 0

    def code_unit(self) -> cython.uint:
        if self.end - self.at < 5 or self.at[0] != ord("u"):
            raise Irregular
        code: cython.uint = 0
        index: cython.int
        for index in range(1, 5):
            digit: cython.uchar = self.at[index]
            if ord("0") <= digit <= ord("9"):
                code = code << 4 | digit - ord("0")
            elif ord("a") <= digit | 32 <= ord("f"):
                code = code << 4 | (digit | 32) - ord("a") + 10
            else:
                raise Irregular
        self.at += 5
        return code

    def literal(self) -> cython.bint:
        """Read a number, `true`, `false` or `null`. Returns whether it is already in its canonical form."""
        self.text = self.at
        digits: cython.Py_ssize_t = 0
        while self.at < self.end and self.at[0] > ord(" ") and self.at[0] not in b',]}[{":':
            digits += ord("0") <= self.at[0] <= ord("9")
            self.at += 1
        self.length = self.at - self.text
        if not self.length or (self.length > MAX_NUMBER and not self.is_captured):
            raise Irregular
        if self.is_captured:
            return True
        signed: cython.bint = self.text[0] == ord("-")
        if digits and digits + signed == self.length:
            return self.length == 1 or self.text[signed] != ord("0")
        return not digits and self.text[: self.length] in (b"null", b"true", b"false")

    def skip(self) -> cython.int:
        """Pass over one value."""
        depth: cython.Py_ssize_t = 0
        while True:
            first: cython.uchar = self.peek()
            if first == ord('"'):
                self.json_string()
            elif 0 < first <= LAST_TOKEN:
                if self.token() == CUT:
                    continue
            elif first in b"[{":
                depth += 1
                self.at += 1
            elif depth and first in b"]},:":
                depth -= first in b"]}"
                self.at += 1
            else:
                self.literal()
            if not depth:
                return 0
