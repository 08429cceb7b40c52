# cython: boundscheck=False, wraparound=False
"""The filter that all text passes: one walk over its words, replacing secrets by `[redacted]`.

It is linear because every rule either looks a bounded distance ahead or consumes what it looked at.
Each rule returns the position from which the walk goes on.
"""

from __future__ import annotations

import cython
from cython.cimports.everycall.recorder.redaction_fields import LEVEL, SECRET, SECRET_LINE, SECRET_TEXT, Fields
from cython.cimports.everycall.recorder.snapshot import Buffer
from cython.cimports.libc.string import memcmp

from everycall.recorder.encoder_pause import pause
from everycall.recorder.redaction_shapes import KEY_PREFIXES, WINDOW, card_length, is_key, personal_length

# Kinds of byte.
LETTER = cython.declare(cython.int, 1)
DIGIT = cython.declare(cython.int, 2)
JOINER = cython.declare(cython.int, 4)
WORD = cython.declare(cython.int, 7)
BLANK = cython.declare(cython.int, 8)
LINE_END = cython.declare(cython.int, 16)
QUOTE = cython.declare(cython.int, 32)
SLASH = cython.declare(cython.int, 64)
AFTER_NAME = cython.declare(cython.int, 128)
HEX = cython.declare(cython.int, 256)
BASE64 = cython.declare(cython.int, 512)
KINDS = cython.declare(cython.int[256])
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

# How a value follows its name.
EQUALS = cython.declare(cython.int, 0)
COLON = cython.declare(cython.int, 1)
QUERY = cython.declare(cython.int, 2)
ELEMENT = cython.declare(cython.int, 3)
LITERAL = cython.declare(cython.int, 4)

PAUSE_EVERY = cython.declare(cython.Py_ssize_t, 64 << 10)
QUERY_NAMES = frozenset({b"key", b"sig", b"signature", b"sessionid"})
NO_SECRET = frozenset({b"null", b"None", b"true", b"false", b"True", b"False", b"str", b"string", b"int", b"..."})
PREFIXES_BY_START = cython.declare(dict, {})
for _prefix in KEY_PREFIXES:
    PREFIXES_BY_START.setdefault(_prefix[0] << 16 | _prefix[1] << 8 | _prefix[2], []).append(_prefix)


@cython.final
@cython.cclass
class Redactor:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.clean = Buffer()

    def scan(self, text: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.bint:
        """Whether the text holds anything to remove. If so, `clean` has the rest."""
        self.text, self.length = text, length
        self.copied = self.clean.used = 0
        personal: cython.bint = self.fields.hides_personal
        at: cython.Py_ssize_t = 0
        next_pause: cython.Py_ssize_t = self.until_pause
        while at < length:
            kinds: cython.int = KINDS[text[at]]
            if not kinds & WORD:
                # The letters of `\n` or `%20` are not part of the next word.
                if kinds & SLASH and self.at(at + 1) in b"nrt":
                    at += 1
                elif text[at] == ord("%") and KINDS[self.at(at + 1)] & DIGIT and KINDS[self.at(at + 2)] & HEX:
                    at += 2
                at += 1
                continue
            start: cython.Py_ssize_t = at
            while at < length and KINDS[text[at]] & WORD:
                kinds |= KINDS[text[at]]
                at += 1
            # Most words of prose are short letters before a space and another such word, and need no rule.
            if (
                personal
                or kinds & (DIGIT | JOINER)
                or at - start > 15
                or KINDS[self.at(at)] & AFTER_NAME
                or self.at(at + 1) in b"=: "
                or text[start] | 32 == ord("b")
            ):
                at = self.word(start, at, kinds)
            if at > next_pause:
                pause()
                next_pause = at + PAUSE_EVERY
        self.until_pause = next_pause - length
        if not self.copied:
            return False
        self.clean.write(text + self.copied, length - self.copied)
        return True

    def hide(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if end > start:
            self.clean.write(self.text + self.copied, max(0, start - self.copied))
            self.clean.add(b"[redacted]")
            self.copied = end
        return end

    def word(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t, kinds: cython.int) -> cython.Py_ssize_t:
        after: cython.Py_ssize_t = end
        if end - start >= 10 and self.has(start, b"-----BEGIN"):
            return self.private_key(start, end)
        if end - start == 15 and self.has(start, b"hooks.slack.com/"):
            return self.hide(end + 1, self.bare_end(end + 1, QUERY))
        if end - start >= 16:
            after = self.vendor_key(start, end)
        if self.copied <= start and (kinds & DIGIT or self.at(end) == ord(":")):
            after = self.number(start, end)
        if self.copied <= start and self.fields.hides_personal and self.at(end) in b"@+%":
            after = self.email(start, end)
        if self.copied > start:
            return after
        if self.has(end, b"://"):
            return self.url(end + 3)
        if self.at(end) == ord(" ") and self.text[start] | 32 == ord("b") and self.at(end + 1) not in b"=:":
            return self.scheme_token(start, end)
        return self.assignment(start, end) if kinds & LETTER else end

    def vendor_key(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        last: cython.Py_ssize_t = end
        while last > start and self.text[last - 1] == ord("."):
            last -= 1
        at: cython.Py_ssize_t
        for at in range(start, last - 15):
            if KINDS[self.text[at]] & LETTER and (at == start or KINDS[self.text[at - 1]] & JOINER):
                for prefix in PREFIXES_BY_START.get(
                    self.text[at] << 16 | self.text[at + 1] << 8 | self.text[at + 2], ()
                ):
                    if self.has(at, prefix) and is_key(self.window(at), prefix, last - at):
                        # Other base64 of a JSON object starts like a JWT, but has no dot.
                        if prefix == b"eyJ" and b".ey" not in self.text[at : min(last, at + 4096)]:
                            return end
                        return self.hide(at, last)
        return end

    def private_key(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if b"PRIVATE KEY" not in self.window(start):
            return end
        while end < self.length and not self.has(end, b"-----END"):
            end += 1
        closing: cython.Py_ssize_t = self.window(end).find(b"-----", 5)
        return self.hide(start, end if closing < 0 else end + closing + 5)

    def scheme_token(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """`Bearer x` or `Basic x`, unless it reads as prose."""
        basic: cython.bint = self.has(start, b"Basic ")
        if not basic and not self.has(start + 1, b"earer "):
            return end
        last: cython.Py_ssize_t = self.skip(end + 1, WORD | BASE64)
        token: bytes = self.text[end + 1 : last].rstrip(b".")
        letters: bytes = token.translate(None, b"-/")
        if len(token) < 8 or (letters.isalpha() and letters[1:].islower() and (basic or len(token) < 20)):
            return end
        if basic and (len(token) % 4 or token.istitle() or token.isupper()):
            return end
        return self.hide(end + 1, end + 1 + len(token))

    def number(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        length: cython.Py_ssize_t = 0
        if ord("2") <= self.text[start] <= ord("6") and (end - start >= 14 or end - start == 4):
            if KINDS[self.at(start + 5)] & KINDS[self.at(start + 13)] & DIGIT:
                length = card_length(self.window(start))
        if not length and self.fields.hides_personal:
            if self.at(start - 1) in b"+(" and (length := personal_length(self.window(start - 1))):
                return max(end, self.hide(start - 1, start - 1 + length))
            length = personal_length(self.window(start))
        return max(end, self.hide(start, start + length))

    def email(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        sign: cython.Py_ssize_t = end
        while sign - end < 64 and (self.at(sign) == ord("+") or KINDS[self.at(sign)] & WORD):
            sign += 1
        if self.at(sign) != ord("@") and not self.has(sign, b"%40"):
            return end
        host: cython.Py_ssize_t = sign + (1 if self.at(sign) == ord("@") else 3)
        domain: bytes = self.text[host : min(host + 255, self.skip(host, WORD))].rstrip(b".")
        if b"." not in domain or not domain.rpartition(b".")[2].isalpha():
            return end
        # Letters outside ASCII are part of the name too.
        while start > self.copied and (self.text[start - 1] > 127 or KINDS[self.text[start - 1]] & WORD):
            if end - start > 64 and self.text[start] & 0xC0 != 0x80:
                break
            start -= 1
        return self.hide(start, host + len(domain))

    def url(self, start: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Remove the user and password before a host."""
        at: cython.Py_ssize_t = start
        limit: cython.Py_ssize_t = self.length
        sign: cython.Py_ssize_t = start
        has_password: cython.bint = False
        while at < limit and not KINDS[self.text[at]] & (BLANK | LINE_END) and self.text[at] not in b'"<>':
            if self.text[at] == ord("@"):
                sign = at
                has_password = False
            elif self.text[at] == ord(":") and sign == start and self.text[start] != ord("["):
                port_end: cython.Py_ssize_t = self.skip(at + 1, DIGIT)
                has_password = has_password or port_end == at + 1 or self.at(port_end) not in b"/?#"
            elif self.text[at] in b"/?#,":
                # People paste passwords that hold these unescaped.
                if not has_password:
                    break
                limit = min(limit, at + 128)
            at += 1
        return self.hide(start, sign)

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
        elif sign == ord(",") and quoted and (self.at(start - 2) == ord("(") or self.has(start - 3, b"(b")):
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
            at = self.skip(at, BLANK)
        opening: cython.Py_ssize_t = at + (self.at(at) == ord("b"))
        quote: cython.Py_ssize_t = self.skip(opening, SLASH)
        if KINDS[self.at(quote)] & QUOTE and style != QUERY:
            return self.hide(quote + 1, self.quoted_end(quote, quote - opening))
        if self.at(at) in b"[{" and style != QUERY:
            return self.hide(at, self.bracket_end(at))
        return end if sign == ord(",") else self.bare_value(start, at, level, style)

    def bare_value(
        self, name: cython.Py_ssize_t, start: cython.Py_ssize_t, level: cython.int, style: cython.int
    ) -> cython.Py_ssize_t:
        """An unquoted value, unless it reads as prose or as code that fetches one."""
        word_end: cython.Py_ssize_t = start
        while word_end - start < 20 and KINDS[self.at(word_end)] & (LETTER | JOINER):
            word_end += 1
        following: cython.uchar = self.at(word_end)
        is_whole: cython.bint = KINDS[following] & (BLANK | LINE_END | QUOTE | SLASH) or following in b",)}]"
        if is_whole and self.text[start:word_end] in NO_SECRET:
            return start
        if following in b"([" and (self.has(start, b"os.") or self.has(start - 3, b" = ")):
            return start
        if level == SECRET_TEXT and start < self.skip(start, DIGIT) <= start + 5:
            if not KINDS[self.at(self.skip(start, DIGIT))] & (WORD | BASE64 | AFTER_NAME):
                return start
        starts_line: cython.bint = KINDS[self.at(name - 1)] & (LINE_END | QUOTE) or self.has(name - 2, b"  ")
        if style == COLON and following == ord(" ") and KINDS[self.at(word_end + 1)] & LETTER:
            is_header = self.text[start:word_end].lower() in (b"bearer", b"basic", b"token", b"digest", b"apikey")
            is_word = self.text[start:word_end].isalpha()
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
            elif (
                (style == QUERY and byte in b"&#")
                or (style == LITERAL and byte in b",}]")
                or (
                    byte in b"&;," and self.at(self.skip(at + 1, WORD)) == ord("=") and self.skip(at + 1, WORD) > at + 3
                )
            ):
                return at
            at += 1
        while at > start and self.text[at - 1] in b",;)'":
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

    def window(self, start: cython.Py_ssize_t) -> bytes:
        return self.text[start : min(self.length, start + WINDOW)]
