# cython: boundscheck=False, wraparound=False
"""Write strings, bytes and floats in the JSON form of evidence/values.py, scrubbed, with long ones as shared nodes."""

from binascii import b2a_base64

import cython
from cython.cimports.everycall.content.encode.nodes import Nodes
from cython.cimports.everycall.content.redact.scan import Redactor
from cython.cimports.libc.math import isfinite
from msgspec.json import Encoder

from everycall.content.encode.pause import pause

MIN_SHARED = cython.declare(cython.Py_ssize_t, 200)
MIN_BLOB = cython.declare(cython.Py_ssize_t, 1024)
PIECE = cython.declare(cython.Py_ssize_t, 256 << 10)
# The end of a cut string may be the start of a secret that is too short to be recognised.
UNSAFE_TAIL = 256

IS_BASE64 = cython.declare(cython.uchar[256])
for _byte in range(128):
    IS_BASE64[_byte] = chr(_byte).isalnum() or chr(_byte) in "+/="
NEEDS_ESCAPE = cython.declare(cython.uchar[256])
ESCAPES = cython.declare(list, [b"\\u%04x" % _byte for _byte in range(128)])
for _byte, _letter in zip(b'"\\\b\f\n\r\t', b'"\\bfnrt', strict=True):
    ESCAPES[_byte] = b"\\%c" % _letter
for _byte in (*range(32), *b'"\\'):
    NEEDS_ESCAPE[_byte] = True

format_float = cython.declare(object, Encoder().encode)


@cython.final
@cython.cclass
class Scalars:
    """`text` and `binary` take the length before any cut (0 if whole), and return whether they removed anything."""

    def __init__(self, out: Nodes, redactor: Redactor) -> None:
        self.out = out
        self.redactor = redactor

    def text(
        self,
        text: cython.p_const_uchar,
        length: cython.Py_ssize_t,
        full_length: cython.longlong,
        surrogates: cython.bint,
    ) -> cython.bint:
        blob: cython.Py_ssize_t = _blob_start(text, length) if length >= MIN_BLOB and not surrogates else length
        redacted: cython.bint = self.redactor.scan(text, blob)
        if redacted and blob < length:
            self.redactor.scan(text, length)
        if not (redacted or surrogates or full_length):
            self.out.put(ord('"'))
            self.piece(text, blob)
            self.piece(text + blob, length - blob)
            self.out.put(ord('"'))
            return False
        clean: bytes = self.redactor.clean.data[: self.redactor.clean.used] if redacted else text[:length]
        if full_length:
            clean = _without_tail(clean) + b"[truncated]"
        if surrogates:
            doubled = clean.replace(b"\\", b"\\\\")
            clean = doubled.decode(errors="surrogatepass").encode(errors="backslashreplace")
        self.tagged(b'{"$truncated":' if full_length else b'{"$redacted":' if redacted else b'{"$surrogates":', clean)
        if full_length:
            self.out.used -= 1
            self.out.add(b',"length":%d}' % full_length)
        return redacted

    def binary(
        self, data: cython.p_const_uchar, length: cython.Py_ssize_t, full_length: cython.longlong
    ) -> cython.bint:
        whole: bytes = data[:length]
        try:
            whole.decode()
        except UnicodeDecodeError as error:
            # A cut may fall inside a character.
            if full_length and error.start >= length - 3:
                return self.text(data, error.start, full_length, False)
        else:
            if full_length:
                return self.text(data, length, full_length, False)
            if self.redactor.scan(data, length):
                self.tagged(b'{"$redacted":', self.redactor.clean.data[: self.redactor.clean.used])
                return True
            self.tagged(b'{"$utf8":', whole)
            return False
        if full_length:
            self.out.add(b'{"$unavailable":"truncated","length":%d}' % full_length)
        elif self.redactor.scan(data, length):
            self.out.add(b'{"$unavailable":"redacted"}')
            return True
        else:
            self.tagged(b'{"$bytes":', b2a_base64(whole, newline=False))
        return False

    def number(self, value: cython.double) -> cython.int:
        if isfinite(value):
            return self.out.add(format_float(value))
        return self.tagged(b'{"$float":', b"Infinity" if value > 0 else b"-Infinity" if value < 0 else b"NaN")

    def tagged(self, opening: bytes, text: bytes) -> cython.int:
        self.out.add(opening)
        self.out.put(ord('"'))
        self.piece(text, len(text))
        return self.out.add(b'"}')

    def quoted(self, text: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.int:
        self.out.put(ord('"'))
        self.escaped(text, length)
        return self.out.put(ord('"'))

    def piece(self, text: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.int:
        start: cython.Py_ssize_t = self.out.used
        self.escaped(text, length)
        return self.out.share(start) if length >= MIN_SHARED else 0

    def escaped(self, text: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.int:
        while length > PIECE:
            self.escaped(text, PIECE)
            text += PIECE
            length -= PIECE
            pause()
        start: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t
        for at in range(length):
            if NEEDS_ESCAPE[text[at]]:
                self.out.write(text + start, at - start)
                self.out.add(ESCAPES[text[at]])
                start = at + 1
        return self.out.write(text + start, length - start)


@cython.cfunc
def _blob_start(text: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Where the base64 of an image or a file starts, alone or in a `data:` URL; else `length`.

    It needs no scrubbing, and as a node of its own it is shared by every form in which it is sent.
    """
    start: cython.Py_ssize_t = length
    while start and IS_BASE64[text[start - 1]]:
        start -= 1
    if start == 0 or (start < 128 and text[:start].startswith(b"data:") and text[:start].endswith(b";base64,")):
        # Padding comes only at the end, so anything else is `name=value`.
        return start if b"=" not in text[start : start + 512] else length
    return length


@cython.cfunc
def _without_tail(text: bytes) -> bytes:
    tail = text[-UNSAFE_TAIL:]
    whole_words = tail[: max(tail.rfind(b" "), tail.rfind(b"\n")) + 1]
    end: cython.Py_ssize_t = len(text) - len(tail) + len(whole_words.rstrip(b"0123456789 -"))
    while 0 < end < len(text) and text[end] & 0xC0 == 0x80:
        end -= 1
    return text[:end]
