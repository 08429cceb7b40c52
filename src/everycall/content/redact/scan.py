# cython: boundscheck=False, wraparound=False
"""The filter that all text passes: one walk over its words, replacing secrets by `[redacted]`.

It is linear because every rule either looks a bounded distance ahead or consumes what it looked at.
Each rule returns the position from which the walk goes on.
"""

from __future__ import annotations

import cython
from cython.cimports.everycall.content.redact.named import (
    AFTER_NAME,
    BASE64,
    BLANK,
    DIGIT,
    HEX,
    JOINER,
    KINDS,
    LETTER,
    LINE_END,
    SLASH,
    WORD,
    NamedValues,
)

from everycall.content import pause
from everycall.content.redact.heuristics import is_jumbled, is_login, is_random
from everycall.content.redact.phrases import ATTACHED_PASSWORD, PHRASES, REACH, login_span
from everycall.content.redact.shapes import KEYS, WINDOW, card_length, is_key, personal_length

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PAUSE_EVERY = cython.declare(cython.Py_ssize_t, 64 << 10)
LONGEST_KEY = cython.declare(cython.Py_ssize_t, 2048)
# By two bytes, a bit for each third byte with which a key may start.
KEY_STARTS = cython.declare(cython.uint[128 << 7])
for _start, _keys in KEYS.items():
    for _key in _keys:
        KEY_STARTS[_start >> 8 << 7 | _start & 127] |= 1 << (_key[0][2] & 31) if _key[0][2:] else 0xFFFFFFFF
# By a word's first and last bytes, a bit for each length at which it may start a phrase.
PHRASE_LENGTHS = cython.declare(cython.ushort[128 << 5])
for _word in (*PHRASES, *b"Bearer bearer Basic password Password PASSWORD requirepass key".split()):
    PHRASE_LENGTHS[_word[0] << 5 | _word[len(_word) - 1] & 31] |= 1 << len(_word)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _may_be_phrase(text: cython.p_const_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
    return end - start < 16 and PHRASE_LENGTHS[text[start] << 5 | text[end - 1] & 31] >> (end - start) & 1


@cython.final
@cython.cclass
class Redactor(NamedValues):
    def scan(self, text: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.bint:
        """Whether the text holds anything to remove. If so, `clean` has the rest."""
        self.text, self.length = text, length
        self.copied = self.clean.used = self.named_until = self.read_until = 0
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
                elif text[at] == ord("@"):
                    at = max(at, self.address(at) - 1)
                    if personal and self.at(at) == ord("@") and self.at(at - 1) > 127:
                        at = max(at, self.email(at, at) - 1)
                elif text[at] > 127:
                    at = self.foreign_name(at) - 1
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
                or _may_be_phrase(text, start, at)
                or (at + 1 < length and (KINDS[text[at]] & AFTER_NAME or text[at + 1] in b"=: \"'"))
                or (at + 8 < length and text[at + 8] == ord("="))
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
        text: cython.p_const_uchar = self.text
        following: cython.uchar = text[end] if end < self.length else 0
        after: cython.Py_ssize_t = end
        if text[start] == ord("-"):
            if self.has(start, b"-----BEGIN"):
                return self.private_key(start, end)
            if self.has(start, b"-p") and self.at(start - 1) in b" '" and self.at(start + 2) not in b" '":
                after = self.phrase(start, start + 2, ATTACHED_PASSWORD)
        if self.copied <= start and (end - start >= 16 or following in b"/+~"):
            after = self.vendor_key(start, end)
        if self.copied <= start and (kinds & DIGIT or (following == ord(":") and self.fields.hides_personal)):
            after = self.number(start, end)
        if self.copied <= start and self.fields.hides_personal and following in b"@+%":
            after = self.email(start, end)
        if self.copied <= start and _may_be_phrase(text, start, end):
            if text[start] | 32 == ord("b") and end - start > 2:
                after = self.scheme_token(start, end)
            else:
                after = self.phrase(start, end, PHRASES.get(text[start:end]))
        if self.copied > start or not kinds & LETTER:
            return max(after, end)
        if following == ord(":") and self.has(end, b"://"):
            return self.url(end + 3)
        if not KINDS[following] & (AFTER_NAME | BLANK):
            return end
        # Such as the last letter of `contraseña`.
        if end - start == 1 and start and text[start - 1] > 127:
            start = max(self.copied, start - 10)
        return self.assignment(start, end)

    def foreign_name(self, start: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Pass over text outside ASCII, which may end in a name."""
        end: cython.Py_ssize_t = start + 1
        while end < self.length and self.text[end] > 127 and not (self.text[end] == 0xEF and self.is_wide_colon(end)):
            end += 1
        if end + 1 < self.length and (KINDS[self.text[end]] & AFTER_NAME or self.text[end + 1] == ord("=")):
            return self.assignment(max(start, end - 24), end)
        return end

    def phrase(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t, rule: Any) -> cython.Py_ssize_t:
        if rule is None or not self.has(end, rule[0]):
            return end
        # A line is read at length only once, however many phrases it has.
        reach: cython.Py_ssize_t = REACH if start >= self.read_until else 256
        after: cython.Py_ssize_t = end + len(rule[0])
        stop: cython.Py_ssize_t = self.line_end(after, reach)
        self.read_until = max(self.read_until, stop)
        for first, last in rule[1](self.text[max(0, start - reach) : start], self.text[after:stop]):
            # The walk goes on after the last span, so what lies between them is filtered here.
            between: Redactor = Redactor(self.fields)
            if between.scan(self.text + end, after + first - end):
                self.clean.write(self.text + self.copied, end - self.copied)
                self.clean.write(between.clean.data, between.clean.used)
                self.copied = after + first
            end = self.hide(after + first, self.line_end(stop, self.length) if last == reach else after + last)
        return end

    def address(self, sign: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Remove `user:password` before the `@` of an address that has no scheme."""
        start: cython.Py_ssize_t = sign
        has_colon: cython.bint = False
        while start > max(self.copied, sign - 128) and not KINDS[self.text[start - 1]] & (BLANK | LINE_END):
            if self.text[start - 1] in b"\"'`@":
                break
            start -= 1
            has_colon |= self.text[start] == ord(":")
        if not has_colon:
            return sign
        is_alone: cython.bint = start == 0 or self.has(start - 8, b"netloc='")
        first, last = login_span(self.text[start : self.line_end(sign, 256)], is_alone)
        return max(sign, self.hide(start + first, start + last))

    def vendor_key(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        text: cython.p_const_uchar = self.text
        # A Telegram bot's token and an Entra client's secret have their marks in the middle.
        if 35 <= end - start <= 36 and self.has(start - 1, b":AA") and KINDS[self.at(start - 2)] & DIGIT:
            return self.hide(start, start + 35)
        if self.has(end - 1, b"Q~") and end - start == 5 and self.skip(end, WORD | BASE64) - end > 31:
            return self.hide(start, self.skip(end, WORD | BASE64))
        at: cython.Py_ssize_t
        tries: cython.int = 0
        for at in range(start, min(end - 1, self.length - 15)):
            starts_part: cython.bint = at == start or KINDS[text[at - 1]] & JOINER
            if starts_part and KEY_STARTS[text[at] << 7 | text[at + 1]] >> (text[at + 2] & 31) & 1:
                last: cython.Py_ssize_t = self.key_at(at)
                tries += 1
                if last > at or tries > 8:
                    return max(end, last)
        return end

    def key_at(self, start: cython.Py_ssize_t) -> cython.Py_ssize_t:
        for prefix, alphabet, length, is_exact in KEYS[self.text[start] << 8 | self.text[start + 1]]:
            if not self.has(start, prefix):
                continue
            first: cython.Py_ssize_t = start + len(prefix)
            window: bytes = self.text[first : min(self.length, first + LONGEST_KEY)]
            rest: bytes = window[: len(window) - len(window.lstrip(alphabet))].rstrip(b".")
            last: cython.Py_ssize_t = first + len(rest)
            if (len(rest) == length if is_exact else len(rest) >= length) and is_key(prefix, rest):
                # A short prefix also turns up by chance inside base64.
                is_inside = len(prefix) < 6 and self.at(start - 1) in b"+/-_"
                if is_inside and start >= 48 and is_random(self.text[start - 48 : start]):
                    continue
                last = self.skip(last, WORD | BASE64 if len(rest) == LONGEST_KEY else WORD)
                while self.text[last - 1] == ord("."):
                    last -= 1
                return self.hide(first if prefix.endswith(b"/") else start, last)
        return start

    def private_key(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if b"PRIVATE KEY" not in self.window(start):
            return end
        # Code and documents name the header too. A key has lines of base64 soon after it.
        body: cython.Py_ssize_t = end
        last: cython.Py_ssize_t = end
        while end < self.length and end - last < 160 and not self.has(end, b"-----END"):
            run: cython.Py_ssize_t = self.skip(end, LETTER | DIGIT | BASE64)
            if run - end >= 24 or (last > body and run - end >= 2 and end - last < 4 and self.at(run) != ord(" ")):
                last = run
            end = max(run, end + 1)
        if not self.has(end, b"-----END"):
            return self.hide(start, last) if last > body else body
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
        if basic and (
            len(token) % 4 or token.istitle() or token.isupper() or (token.isalpha() and not is_jumbled(token))
        ):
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
        if sign == start or not is_login(self.text[start:sign]):
            return start
        return self.hide(start, sign)

    def window(self, start: cython.Py_ssize_t) -> bytes:
        return self.text[start : min(self.length, start + WINDOW)]
