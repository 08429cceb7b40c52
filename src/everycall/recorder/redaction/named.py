# cython: boundscheck=False, wraparound=False
"""Find and remove the value that follows a sensitive name in text: JSON, code, headers, settings or a query."""

import cython
from cython.cimports.everycall.recorder.redaction.fields import LEVEL, SECRET, SECRET_LINE, SECRET_TEXT, Fields
from cython.cimports.everycall.recorder.redaction.named import (
    AFTER_NAME,
    BASE64,
    BLANK,
    COLON,
    DIGIT,
    ELEMENT,
    EQUALS,
    HEX,
    JOINER,
    KINDS,
    LETTER,
    LINE_END,
    LITERAL,
    QUERY,
    QUOTE,
    SLASH,
    WORD,
)
from cython.cimports.everycall.recorder.snapshot import Buffer
from cython.cimports.libc.string import memcmp

for _kind, _members in (
    (LETTER, bytes([*range(65, 91), *range(97, 123)])),
    (DIGIT, b"0123456789"),
    (JOINER, b"_-."),
    (BLANK, b" \t"),
    (LINE_END, b"\r\n\0"),
    (QUOTE, b"\"'`"),
    (SLASH, b"\\"),
    (AFTER_NAME, b"=:\"'\\>%"),
    (HEX, b"0123456789ABCDEFabcdef"),
    (BASE64, b"+/=~"),
):
    for _byte in _members:
        KINDS[_byte] |= _kind

QUERY_NAMES = frozenset({b"key", b"sig", b"signature", b"sessionid"})
NO_SECRET = frozenset({b"null", b"None", b"true", b"false", b"True", b"False", b"str", b"string", b"int", b"..."})


@cython.cclass
class NamedValues:
    """A text being filtered. Up to `copied` it has been written to `clean`."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.clean = Buffer()

    def hide(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if end > start:
            self.clean.write(self.text + self.copied, max(0, start - self.copied))
            self.clean.add(b"[redacted]")
            self.copied = end
        return end

    def assignment(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Remove the value after a sensitive name: `a=b`, `a: b`, `"a": "b"`, `("a", "b")`, `<a>b` or `--a b`."""
        at: cython.Py_ssize_t = self.skip(end, SLASH)
        before: cython.uchar = self.at(start - 1)
        quoted: cython.bint = KINDS[self.at(at)] & QUOTE
        at = self.skip(at + 1 + (self.at(at + 1) == ord("]")) if quoted else end, BLANK)
        sign: cython.uchar = self.at(at)
        style: cython.int = LITERAL if quoted else EQUALS
        if sign == ord("=") and self.at(at + 1) != ord("="):
            at += 1 + (self.at(at + 1) == ord(">"))
            if before in b"?&":
                style = QUERY
        elif sign == ord(":") and self.at(at + 1) != ord(":"):
            at += 1 + (self.at(at + 1) == ord("="))
            style = LITERAL if quoted else COLON
        elif sign == ord(",") and quoted and self.opens_pair(start):
            at += 1
        elif sign == ord(">") and before == ord("<"):
            at, style = at + 1, ELEMENT
        elif self.has(end, b"%3D"):
            at, style = end + 3, QUERY
        elif not (at > end and not quoted and sign != ord("-") and self.has(start, b"--")):
            return end
        level: cython.int = self.fields.classify(self.text + start, end - start) & LEVEL
        if style == QUERY and end - start < 10 and self.text[start:end].lower() in QUERY_NAMES:
            level = SECRET
        if level < SECRET_TEXT:
            return end
        if style != QUERY:
            at = self.skip(at, BLANK | LINE_END if style == LITERAL else BLANK)
        opening: cython.Py_ssize_t = at + (self.at(at) in b"bfru")
        quote: cython.Py_ssize_t = self.skip(opening, SLASH)
        if KINDS[self.at(quote)] & QUOTE and style != QUERY:
            return self.hide(quote + 1, self.quoted_end(quote, quote - opening))
        if self.at(at) in b"[{" and style != QUERY:
            return self.hide(at, self.bracket_end(at))
        return end if sign == ord(",") else self.bare_value(start, at, level, style)

    def opens_pair(self, name: cython.Py_ssize_t) -> cython.bint:
        """Whether a quoted name is an option, or the first item of a tuple or of a list in a list."""
        at: cython.Py_ssize_t = name - 2
        while at > name - 10 and self.at(at) in b"b\\":
            at -= 1
        in_list: cython.bint = self.at(at - 1) in b"[," or self.has(at - 2, b", ")
        return self.at(at) == ord("(") or (self.at(at) == ord("[") and in_list) or self.has(name, b"--")

    def bare_value(
        self, name: cython.Py_ssize_t, start: cython.Py_ssize_t, level: cython.int, style: cython.int
    ) -> cython.Py_ssize_t:
        """An unquoted value, unless it reads as prose or as code that fetches one."""
        word_end: cython.Py_ssize_t = start
        while word_end - start < 64 and KINDS[self.at(word_end)] & (LETTER | JOINER):
            word_end += 1
        following: cython.uchar = self.at(word_end)
        is_whole: cython.bint = KINDS[following] & (BLANK | LINE_END | QUOTE | SLASH) or following in b",)}]"
        if is_whole and self.text[start:word_end] in NO_SECRET:
            return start
        is_call: cython.bint = following in b"([" and (self.has(start, b"os.") or self.has(start - 3, b" = "))
        if is_call or (is_whole and self.has(start, b"self.")):
            return start
        digits_end: cython.Py_ssize_t = self.skip(start, DIGIT)
        is_count: cython.bint = 0 < digits_end - start <= 5 and not KINDS[self.at(digits_end)] & (WORD | BASE64)
        if is_count and level == SECRET_TEXT:
            return start
        starts_line: cython.bint = KINDS[self.at(name - 1)] & (LINE_END | QUOTE) or self.has(name - 2, b"  ")
        if style == COLON and following == ord(" ") and KINDS[self.at(word_end + 1)] & LETTER:
            is_header = self.text[start:word_end].lower() in (b"bearer", b"basic", b"token", b"digest", b"apikey")
            is_word = word_end - start < 20 and self.text[start:word_end].isalpha()
            if is_word and not is_header and not (starts_line and self.text[name] | 32 == ord("p")):
                return start
        end: cython.Py_ssize_t = self.bare_end(start, style)
        if style == COLON and (level == SECRET_LINE or starts_line or self.has(start, b"Bearer ")):
            while end < self.length and not KINDS[self.text[end]] & (LINE_END | SLASH):
                if KINDS[self.text[end]] & QUOTE and self.text[end] == self.at(name - 1):
                    break
                end += 1
        elif self.has(start, b"Bearer ") or self.has(start, b"Basic "):
            end = self.bare_end(end + 1, style)
        return self.hide(start, end)

    def bare_end(self, at: cython.Py_ssize_t, style: cython.int) -> cython.Py_ssize_t:
        start: cython.Py_ssize_t = at
        while at < self.length:
            byte: cython.uchar = self.text[at]
            if style == ELEMENT:
                if byte == ord("<") or KINDS[byte] & LINE_END:
                    return at
            elif (
                KINDS[byte] & (BLANK | LINE_END) or byte == ord('"') or (byte == ord("\\") and self.at(at + 1) in b'n"')
            ):
                break
            elif (style == QUERY and byte in b"&#") or (style == LITERAL and byte in b",}]"):
                return at
            if byte in b"&;," and self.at(self.skip(at + 1, WORD)) == ord("=") and self.skip(at + 1, WORD) > at + 3:
                return at
            at += 1
        while at > start and self.text[at - 1] in b",;)'`":
            at -= 1
        return at

    def quoted_end(self, quote: cython.Py_ssize_t, slashes: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Where a string's text ends. In JSON inside JSON its own quotes are escaped too, by `slashes` backslashes."""
        run: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t
        for at in range(quote + 1, self.length):
            if self.text[at] == self.text[quote] and run % (2 * slashes + 2) == slashes:
                return at - slashes
            run = run + 1 if self.text[at] == ord("\\") else 0
        return self.length

    def bracket_end(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        depth: cython.Py_ssize_t = 0
        while at < self.length:
            quote: cython.Py_ssize_t = self.skip(at, SLASH)
            if KINDS[self.at(quote)] & QUOTE:
                at = self.quoted_end(quote, quote - at) + quote - at
            elif quote > at:
                at = quote - 1
            else:
                depth += (self.text[at] in b"[{") - (self.text[at] in b"]}")
                if not depth:
                    return at + 1
            at += 1
        return self.length

    def skip(self, at: cython.Py_ssize_t, kinds: cython.int) -> cython.Py_ssize_t:
        while at < self.length and KINDS[self.text[at]] & kinds:
            at += 1
        return at

    def at(self, index: cython.Py_ssize_t) -> cython.uchar:
        """A byte, or 0 outside the text."""
        return self.text[index] if 0 <= index < self.length else 0

    def has(self, index: cython.Py_ssize_t, expected: bytes) -> cython.bint:
        if index < 0 or index + len(expected) > self.length:
            return False
        return memcmp(self.text + index, cython.cast(cython.p_char, expected), len(expected)) == 0
