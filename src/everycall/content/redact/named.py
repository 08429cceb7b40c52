# cython: boundscheck=False, wraparound=False
"""Find and remove the value that follows a sensitive name in text: JSON, code, headers, settings or a query."""

from __future__ import annotations

import cython
from cython.cimports.everycall.content.captured import Buffer
from cython.cimports.everycall.content.redact.named import (
    AFTER_NAME,
    ARGUMENT,
    ASSIGNED,
    BASE64,
    BLANK,
    COLON,
    DIGIT,
    ELEMENT,
    EQUALS,
    HARMLESS,
    HEX,
    INERT,
    JOINER,
    KEY_LIKE,
    KINDS,
    LETTER,
    LEVEL,
    LINE_END,
    LISTED,
    LITERAL,
    OPTION,
    PERSONAL,
    QUERY,
    QUOTE,
    SECRET,
    SECRET_TEXT,
    SLASH,
    SPACED,
    TOKEN,
    WORD,
)
from cython.cimports.libc.string import memcmp

from everycall.content.redact import heuristics
from everycall.content.redact.heuristics import Unquoted, is_jumbled, lead_length
from everycall.content.redact.names import PARAMETERS, STEMS, normalize, sensitivity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.settings import Settings


for _kind, _members in (
    (LETTER, bytes([*range(65, 91), *range(97, 123)])),
    (DIGIT, b"0123456789"),
    (JOINER, b"_-."),
    (BLANK, b" \t"),
    (LINE_END, b"\r\n\0"),
    (QUOTE, b"\"'`"),
    (SLASH, b"\\"),
    (AFTER_NAME, b"=:\"'\\>%()]\xef"),
    (HEX, b"0123456789ABCDEFabcdef"),
    (BASE64, b"+/=~"),
):
    for _byte in _members:
        KINDS[_byte] |= _kind

# How much of a line is read to judge a value.
CONTEXT = cython.declare(cython.Py_ssize_t, 160)
LONGEST_STRING = cython.declare(cython.Py_ssize_t, 4096)
MAX_DATA_DEPTH = cython.declare(cython.Py_ssize_t, 6)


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
        before: cython.uchar = self.text[start - 1] if start else 0
        level: cython.int = self.fields.classify(self.text + start, end - start) & LEVEL
        # A name in two words: `API key`.
        if end - start == 3 and before == ord(" ") and self.has(start + 1, b"ey"):
            level = KEY_LIKE * (self.fields.classify(self.text + max(0, start - 16), min(end, 19)) & LEVEL >= SECRET)
        # Besides secrets' names: a query's `key` or `sig`, and the words `name`, `key`, `loc`, `value` and `input`.
        is_paired: cython.bint = not level and 3 <= end - start <= 5 and self.text[end - 1] in b"eyct"
        if not (level or before in b"?&;'\0" or (is_paired and self.text[start] | 32 in b"nkvli")):
            return end
        at: cython.Py_ssize_t = self.skip(end, SLASH)
        quoted: cython.bint = KINDS[self.at(at)] & QUOTE
        at = at + 1 if quoted else end
        at = self.skip(at + (self.at(at) == ord("]")), BLANK)
        sign: cython.uchar = self.at(at)
        style: cython.int = LITERAL
        if sign == ord("=") and self.at(at + 1) == ord("="):
            at, style = at + 2 + (self.at(at + 2) == ord("=")), ARGUMENT
        elif sign == ord("=") or (sign in b":?" and self.at(at + 1) == ord("=")):
            at += 1 + (self.at(at + 1) in b">=")
            if not quoted:
                style = ASSIGNED if KINDS[self.at(at)] & BLANK or at > end + 2 or sign != ord("=") else EQUALS
                if style == EQUALS and (before in b"?&" or self.has(start - 5, b"&amp;")):
                    style = QUERY
        elif (sign == ord(":") and self.at(at + 1) != ord(":")) or self.is_wide_colon(at):
            at += 1 if sign == ord(":") else 3
            at += 2 * self.has(at, b"** ")
            style = LITERAL if quoted else COLON
        elif sign == ord(",") and quoted and self.opens_pair(start):
            at, style = at + 1, OPTION if self.text[start] == ord("-") else ARGUMENT
        elif sign == ord(">") and (before == ord("<") or (before == ord(":") and at == end)):
            at, style = at + (10 if self.has(at, b"><![CDATA[") else 1), ELEMENT
        elif before in b"<:" and at > end and self.has(at, b"Type="):
            at, style = at + self.text[at : self.line_end(at, CONTEXT)].find(b">") + 1, ELEMENT
        elif self.has(end, b"%22%3A%22"):
            at, style = end + 9, QUERY
        elif self.has(end, b"%3D") or self.has(end, b"%5D="):
            at, style = end + 3 + (self.at(end + 1) == ord("5")), QUERY
        elif sign == ord("(") and at == end and self.has(end - 4, b"word"):
            at, style = at + 1, ARGUMENT
        elif self.has(end, b")=("):
            at, style = end + 3, ELEMENT
        elif (
            at > end
            and not quoted
            and not (sign == ord("-") and not is_jumbled(self.text[at : self.bare_end(at, at + 32, SPACED)], 6))
        ):
            style = OPTION if self.has(start, b"--") else SPACED
        else:
            return end
        # A text may be a query without its `?`, as in a parsed URL.
        if style == EQUALS and self.at(at) != ord("&") and (not start or self.has(start - 7, b"query='")):
            style = QUERY if self.at(self.bare_end(at, at + CONTEXT, QUERY)) in b"&'\0" else EQUALS
        if style == QUERY and end - start <= 10:
            level = max(level, PARAMETERS.get(self.text[start:end].decode(errors="replace").lower(), 0))
        elif is_paired and style < OPTION:
            level = self.paired_level(start, end, at)
        return max(end, self.value(start, end, at, level, style) if level >= KEY_LIKE else self.copied)

    def paired_level(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t, value: cython.Py_ssize_t) -> cython.int:
        """The level of a `value` that follows its `name`, as in XML, a container's environment or a failed check."""
        if self.has(start + 1, b"alue") or self.has(start, b"input"):
            return self.named if start < self.named_until else 0
        is_location: cython.bint = self.has(start, b'loc"') or self.has(start, b"loc'") or self.has(start, b"loc\\")
        if is_location or self.has(end - 3, b"ame") or (end - start == 3 and self.has(start + 1, b"ey")):
            first: cython.Py_ssize_t = self.skip(value, BLANK | QUOTE | SLASH)
            last: cython.Py_ssize_t = first
            while last < first + 96 and (self.at(last) not in b"])\0" if is_location else KINDS[self.at(last)] & WORD):
                last += 1
            self.named = self.fields.classify(self.text + first, last - first) & LEVEL
            if self.named >= TOKEN and self.has(start - 11, b"form-data; "):
                first = self.next_line(self.next_line(self.line_end(last, CONTEXT)))
                self.hide(first, self.line_end(first, self.length))
            self.named_until = (
                last + (CONTEXT if is_location else 24 + first - self.line_start(start)) if self.named else 0
            )
        return 0

    def value(
        self,
        name: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        at: cython.Py_ssize_t,
        level: cython.int,
        style: cython.int,
    ) -> cython.Py_ssize_t:
        """Remove the value at `at`, unless it is code, a placeholder or prose."""
        if style != QUERY:
            at = self.skip(at, BLANK | LINE_END if style in (LITERAL, ELEMENT) else BLANK)
        opening: cython.Py_ssize_t = at + (self.at(at) in b"bfruL@")
        quote: cython.Py_ssize_t = self.skip(opening, SLASH)
        is_quoted: cython.bint = KINDS[self.at(quote)] & QUOTE and style != QUERY
        if not is_quoted and (
            style == ARGUMENT
            or (style == SPACED and level < SECRET_TEXT and not (self.has(at, b"string = ") or self.has(end, b" is ")))
        ):
            return end
        label: bytes = self.text[max(name, end - CONTEXT) : end]
        before: bytes = self.text[self.line_start(name) : name]
        line: bytes = self.text[at : self.line_end(at, CONTEXT)]
        if is_quoted:
            is_bare_name: cython.bint = not KINDS[self.at(self.skip(end, SLASH))] & QUOTE
            closing: cython.Py_ssize_t
            if self.at(quote + 1) == self.at(quote + 2) == self.text[quote]:
                # After a colon, three quotes start a docstring.
                found = self.text[quote + 3 : min(self.length, quote + LONGEST_STRING)].find(
                    self.text[quote : quote + 3]
                )
                if style in (LITERAL, COLON) or found < 0:
                    return end
                quote, closing = quote + 2, quote + 3 + found
            elif is_bare_name and heuristics.closes_string(
                before, self.text[opening : quote + 1], line[quote + 1 - at :]
            ):
                return end
            else:
                closing = self.quoted_end(quote, quote - opening)
            # A pair has no third item.
            if style == ARGUMENT and not is_bare_name and self.at(closing + quote - opening + 1) == ord(","):
                return end
            text: bytes = self.text[quote + 1 : min(closing, quote + CONTEXT)]
            is_secret = heuristics.is_secret_string(level, style, label, before, text, line[closing - at :])
            return self.hide(quote + 1, closing) if is_secret else end
        if style == COLON and line.rstrip(b"+-012345678 ") in (b"|", b">", b"") and heuristics.starts_line(before):
            return self.block(name, at, level)
        may_be_data: cython.bint = self.at(at) in b"[{(" and style != QUERY and style < OPTION
        if may_be_data and (last := self.data_end(at, level, label)) > at:
            return self.hide(at, last)
        # Names such as `pw:browser` and minified code have no space after the colon.
        if style == COLON and self.text[at - 1] == ord(":") and before and b"-" not in label and level < LISTED:
            style = SPACED
        word: bytes = self.text[at : self.bare_end(at, at + len(line), style)]
        # `password: str = "x"`, `password string = "x"` and `password is x`
        if at - end < CONTEXT and (skipped := lead_length(style, line)):
            return self.value(name, end, at + skipped, level, LITERAL if b" = " in line[:skipped] else style)
        length: cython.Py_ssize_t = Unquoted(level, style, label, before, word, line).secret_length()
        if length == CONTEXT:
            whole_line: cython.bint = len(word) < length
            return self.hide(
                at, self.line_end(at, self.length) if whole_line else self.bare_end(at, self.length, style)
            )
        return self.hide(at, at + length) if length else end

    def block(self, name: cython.Py_ssize_t, at: cython.Py_ssize_t, level: cython.int) -> cython.Py_ssize_t:
        """Remove what YAML indents below a name: a block of text, a list of single words, or one such word."""
        is_text: cython.bint = self.at(at) in b"|>"
        indent: cython.Py_ssize_t = name - self.line_start(name)
        first: cython.Py_ssize_t = 0
        last: cython.Py_ssize_t = 0
        end: cython.Py_ssize_t = self.line_end(at, CONTEXT)
        while (start := self.next_line(end)) > end:
            at = self.skip(start, BLANK)
            end = self.line_end(at, self.length)
            is_item: cython.bint = not is_text and self.has(at, b"- ")
            if at == end and is_text:
                continue
            if at - start + is_item <= indent:
                break
            item: bytes = self.text[at + 2 * is_item : min(end, at + CONTEXT)]
            if not (heuristics.is_secret_value(level, item) if is_text else heuristics.is_lone_secret(level, item)):
                break
            first, last = first or at, end
        return self.hide(first, last)

    def opens_pair(self, name: cython.Py_ssize_t) -> cython.bint:
        """Whether a quoted name is an option, or the first item of a tuple or of a list in a list."""
        at: cython.Py_ssize_t = name - 2
        while at > name - 10 and self.at(at) in b"b\\":
            at -= 1
        in_list: cython.bint = self.at(at - 1) in b"[," or self.has(at - 2, b", ")
        return self.at(at) == ord("(") or (self.at(at) == ord("[") and in_list) or self.has(name, b"--")

    def bare_end(self, at: cython.Py_ssize_t, limit: cython.Py_ssize_t, style: cython.int) -> cython.Py_ssize_t:
        start: cython.Py_ssize_t = at
        while at < min(limit, self.length):
            byte: cython.uchar = self.text[at]
            if style == ELEMENT:
                if self.has(at, b"</") or self.has(at, b"]]>") or self.has(at, b") already") or KINDS[byte] & LINE_END:
                    return at
            elif self.ends_word(at):
                break
            elif (style == QUERY and byte in b"&#'") or (style == LITERAL and byte in b",}]") or self.starts_pair(at):
                return at
            at += 1
        while at > start and at != start + CONTEXT and self.text[at - 1] in b",;)'`":
            at -= 1
        return at

    def ends_word(self, at: cython.Py_ssize_t) -> cython.bint:
        byte: cython.uchar = self.text[at]
        if byte > 127:  # CJK punctuation
            return self.has(at, b"\xef\xbc") or self.has(at, b"\xe3\x80")
        return KINDS[byte] & (BLANK | LINE_END) or byte == ord('"') or (byte == ord("\\") and self.at(at + 1) in b'nr"')

    def starts_pair(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether the next `name=` follows this separator."""
        end: cython.Py_ssize_t = self.skip(at + 1, WORD) if self.text[at] in b"&;," else at
        return end > at + 3 and self.at(end) == ord("=")

    def quoted_end(self, quote: cython.Py_ssize_t, slashes: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Where a string or its line ends. In JSON inside JSON its own quotes are escaped, by `slashes` backslashes."""
        run: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t
        for at in range(quote + 1, self.length):
            if self.text[at] == self.text[quote] and run % (2 * slashes + 2) == slashes:
                return at - slashes
            if self.text[at] == ord("\n") and not run:
                return at
            run = run + 1 if self.text[at] == ord("\\") else 0
        return self.length

    def data_end(self, start: cython.Py_ssize_t, level: cython.int, name: bytes) -> cython.Py_ssize_t:
        """Where a bracket ends that holds only literals. It is `start` for code and for a JSON schema."""
        at: cython.Py_ssize_t = start
        depth: cython.Py_ssize_t = 0
        has_text: cython.bint = False
        if heuristics.starts_schema(self.text[start : min(self.length, start + 64)]):
            return start
        while at < self.length:
            quote: cython.Py_ssize_t = self.skip(at, SLASH)
            if KINDS[self.at(quote)] & QUOTE:
                end: cython.Py_ssize_t = self.quoted_end(quote, quote - at)
                at = end + quote - at + 1
                if not has_text and self.at(at) != ord(":"):
                    has_text = heuristics.is_secret_string(level, LITERAL, name, b"", self.text[quote + 1 : end])
            elif quote > at:
                at = quote + 1
            elif KINDS[self.text[at]] & WORD:
                end = self.skip(at, WORD)
                word: bytes = self.text[at:end]
                is_secret: cython.bint = level > KEY_LIKE and self.at(end) not in b"(["
                is_secret = is_secret and heuristics.is_lone_secret(level, word)
                if depth < MAX_DATA_DEPTH and not (is_secret or word in heuristics.CONSTANTS or word.isdigit()):
                    return start
                at, has_text = end, has_text or is_secret
            else:
                depth += (self.text[at] in b"[{(") - (self.text[at] in b"]})")
                at += 1
                if not depth:
                    return at if has_text and KINDS[self.at(at)] & WORD == 0 else start
                has_text |= depth >= MAX_DATA_DEPTH
        return self.length if has_text else start

    def line_end(self, at: cython.Py_ssize_t, most: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Lines also end in an escaped line break, as they do inside JSON."""
        limit: cython.Py_ssize_t = min(self.length, at + most)
        start: cython.Py_ssize_t = at
        while at < limit and not KINDS[self.text[at]] & LINE_END:
            if self.text[at] == ord("\\") and self.at(at + 1) in b"nr":
                while at > start and self.text[at - 1] == ord("\\"):
                    at -= 1
                break
            at += 1
        return at

    def line_start(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        limit: cython.Py_ssize_t = max(0, at - CONTEXT)
        while at > limit and not KINDS[self.text[at - 1]] & LINE_END and not self.has(at - 2, b"\\n"):
            at -= 1
        return at

    def next_line(self, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """The start of the line after the one that ends at `end`, or `end` if there is none."""
        at: cython.Py_ssize_t = self.skip(end, SLASH)
        if self.at(at) == (ord("r") if at > end else ord("\r")):
            at = self.skip(at + 1, SLASH)
        return at + 1 if self.at(at) in b"\nn" else end

    def is_wide_colon(self, at: cython.Py_ssize_t) -> cython.bint:
        return self.at(at) == 0xEF and self.has(at, b"\xef\xbc\x9a")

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


MAX_KNOWN = 4096
MAX_NAME = cython.declare(cython.Py_ssize_t, 96)
RARITY = cython.declare(cython.uint[32])
for _rank, _letter in enumerate("etaoinsrlhdcumpfgywbvkxjqz"):
    RARITY[ord(_letter) & 31] = _rank


@cython.cclass
class Fields:
    """What the settings and the built-in rules say about each field name, remembered for the names seen lately."""

    def __init__(self, settings: Settings) -> None:
        self.known = {}
        self.redacted = frozenset(map(normalize, settings.redact_fields))
        self.inert = frozenset(map(normalize, settings.inert_fields))
        self.hides_personal = settings.redact != "secrets"
        for stem in (*STEMS, *self.redacted, *self.inert):
            self.expect(stem.encode())
            if not stem.isascii():
                self.expect(stem.upper().encode())

    def expect(self, stem: bytes) -> cython.int:
        """Mark a stem's rarest three letters in a row. Most names hold no marked three, and need no closer look."""
        trigram: cython.uint = 0
        rarest: cython.uint = 0
        best: cython.uint = 0
        step: cython.uint = 1
        byte: cython.uchar
        for byte in stem:
            if byte > 127 or ord("a") <= byte | 32 <= ord("z"):
                trigram, step = (trigram << 5 | byte & 31) & 0x7FFF, min(step << 5, 1 << 20)
                rarity: cython.uint = RARITY[trigram >> 10] + RARITY[trigram >> 5 & 31] + RARITY[trigram & 31]
                if step < 1 << 20 or rarity > best or not stem.isascii():
                    rarest, best = trigram, rarity
        # Anything may come before a shorter stem.
        while rarest < 0x8000:
            self.trigrams[rarest >> 5] |= 1 << (rarest & 31)
            rarest += min(step, 0x8000)
        return 0

    def classify(self, name: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.int:
        """The name's level, with INERT if `strict` keeps it. The rules look at how a name ends."""
        start: cython.Py_ssize_t = max(0, length - MAX_NAME)
        trigram: cython.uint = 0
        marked: cython.uint = self.trigrams[0]
        at: cython.Py_ssize_t
        for at in range(start, length):
            if name[at] > 127 or ord("a") <= name[at] | 32 <= ord("z"):
                trigram = (trigram << 5 | name[at] & 31) & 0x7FFF
                marked |= self.trigrams[trigram >> 5] >> (trigram & 31)
        if not marked & 1:
            return HARMLESS
        key: bytes = name[start:length]
        flags = self.known.get(key)
        return self.learn(key) if flags is None else flags

    def learn(self, name: bytes) -> cython.int:
        text = name.decode(errors="ignore")
        flags: cython.int = sensitivity(text)
        if normalize(text) in self.redacted or normalize(text.rpartition(".")[2]) in self.redacted:
            flags = LISTED
        elif flags == PERSONAL:
            flags = SECRET if self.hides_personal else HARMLESS
        if flags == HARMLESS and normalize(text) in self.inert:
            flags = INERT
        if len(self.known) >= MAX_KNOWN:
            self.known.clear()
        self.known[name] = flags
        return flags
