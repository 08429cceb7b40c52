# cython: boundscheck=False, wraparound=False
"""The filter that all text passes: one walk over its words, replacing secrets by `[redacted]`.

It is linear because every rule either looks a bounded distance ahead or consumes what it looked at.
Each rule returns the position from which the walk goes on.
"""

from __future__ import annotations

import cython
from cython.cimports.everycall.recorder.redaction.named import (
    AFTER_NAME,
    BASE64,
    BLANK,
    DIGIT,
    HEX,
    JOINER,
    KINDS,
    LETTER,
    LINE_END,
    QUERY,
    SLASH,
    WORD,
    NamedValues,
)

from everycall.recorder.encoding.pause import pause
from everycall.recorder.redaction.shapes import KEY_PREFIXES, WINDOW, card_length, is_key, personal_length

PAUSE_EVERY = cython.declare(cython.Py_ssize_t, 64 << 10)
PREFIXES_BY_START = cython.declare(dict, {})
for _prefix in KEY_PREFIXES:
    PREFIXES_BY_START.setdefault(_prefix[0] << 16 | _prefix[1] << 8 | _prefix[2], []).append(_prefix)


@cython.final
@cython.cclass
class Redactor(NamedValues):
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
                elif personal and text[at] == ord("@") and self.at(at - 1) > 127:
                    at = max(at, self.email(at, at) - 1)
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
                or (at + 1 < length and (KINDS[text[at]] & AFTER_NAME or text[at + 1] in b"=: "))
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
        is_long: cython.bint = end - start >= 14 or (end - start == 4 and KINDS[self.at(start + 13)] & DIGIT)
        if is_long and ord("2") <= self.text[start] <= ord("6") and KINDS[self.at(start + 5)] & DIGIT:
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

    def window(self, start: cython.Py_ssize_t) -> bytes:
        return self.text[start : min(self.length, start + WINDOW)]
