"""Tell an unquoted secret from the code or prose that more often follows its name."""

from everycall.content.redact.entropy import DIGITS, PATH, has, is_jumbled, is_random, is_secret_value
from everycall.content.redact.literals import (
    ASSIGNED,
    COLON,
    ELEMENT,
    EQUALS,
    OPTION,
    PROSE,
    QUERY,
    SCHEMES,
    SPACED,
    TYPES,
    echoes,
    is_lone_secret,
    is_name,
    is_prose,
    is_stand_in,
    starts_line,
)
from everycall.content.redact.names import LISTED, SECRET, SECRET_LINE, SECRET_TEXT, TOKEN, split_words

_IN_WORDS = PATH + b"-'/" + bytes(range(128, 256))
_OPERATORS = (b" ?", b" | ", b" || ", b" + ", b" or ", b" if ")


def lead_length(style: int, line: bytes) -> int:
    """The length of a type, a YAML anchor or a verb that stands between a name and its value."""
    if style == SPACED and line.startswith(b"is "):
        return 3
    kind, sign, _ = line.partition(b" = ")
    if not sign:
        is_anchor = line.startswith((b"&", b"!!")) and not line.partition(b" ")[0][2:].translate(None, PATH + b"-")
        return line.find(b" ") + 1 if style == COLON and is_anchor else 0
    is_type = kind == b"string" if style == SPACED else style == COLON and not has(kind, b",():\"'")
    return len(kind) + 3 if is_type else 0


class Unquoted:
    """A value's first `word` and the `line` that it starts, with its `name` and what is `before` that on the line."""

    def __init__(self, level: int, style: int, name: bytes, before: bytes, word: bytes, line: bytes) -> None:
        argument = word.partition(b")")[0]
        if before.count(b"(") > before.count(b")") and not argument.translate(None, PATH):
            word = argument
        if level == TOKEN and (style == OPTION or (style == EQUALS and name.isupper())):
            level = SECRET_TEXT
        self.level, self.style, self.name, self.before, self.word, self.line = level, style, name, before, word, line
        self.follows = line[len(word) :]
        # A header in quotes ends with them, and a comment is no part of a setting.
        quote = b"'" if before.endswith(b"'") else b'"'
        is_long = len(line) > 150 and quote not in line
        self.whole = line if is_long else line.partition(quote)[0].partition(b" #")[0].rstrip(b" \\")

    def secret_length(self) -> int:
        """How much of the line is a secret."""
        level, style, word = self.level, self.style, self.word
        if level == LISTED and style != SPACED:
            return len(self.whole if style == COLON else word)
        if is_stand_in(b"", word) or is_stand_in(self.name, self.line) or self.is_location():
            return 0
        if style == SPACED or (style == ELEMENT and not self.follows):
            return len(word) * is_lone_secret(level, word.rstrip(b"."))
        if style in (QUERY, ELEMENT):
            return len(word) * (is_secret_value(level, word) and not word.startswith(b"<"))
        if self.is_operand() or self.is_remark():
            return 0
        if word.lower().rstrip(b"`.") in SCHEMES and (self.follows[:1] == b" " or level == SECRET_LINE):
            return self.header_length()
        if not is_secret_value(level, word) or (word.isascii() and not has(word, PATH[:-2])):
            return 0
        return self.value_length()

    def is_location(self) -> bool:
        """A path, an address or a regular expression."""
        word = self.word
        is_path = word.startswith((b"/", b"~/", b"./", b"http://", b"https://")) and not is_random(word.lstrip(b"/"))
        return (is_path and not word.translate(None, PATH + b"/:~-?=&%")) or word.startswith(b"/^")

    def is_operand(self) -> bool:
        if not self.follows.startswith(_OPERATORS) or self.name.isupper() or self.word.translate(None, PATH):
            return False
        return not is_jumbled(self.word) and (self.style != EQUALS or not has(self.word, DIGITS))

    def is_remark(self) -> bool:
        """A test's verdict, or a sentence outside ASCII. From U+3000 on, scripts have no spaces."""
        is_foreign = self.word[0] > 127 and not has(self.word, DIGITS)
        is_sentence = is_foreign and (self.word[0] > 0xE2 or self.whole != self.word)
        return self.style == COLON and (self.name == b"PASS" or is_sentence)

    def header_length(self) -> int:
        """Of a scheme such as `Bearer` and its token."""
        token = self.whole[len(self.word) :].strip() or self.follows.strip().partition(b" ")[0]
        if is_stand_in(b"", token) or is_prose(token) or token.lower() in SCHEMES:
            return 0
        if not token[:1].isalnum() and not is_lone_secret(SECRET, token):
            return 0
        return self.line.index(token, len(self.word)) + len(token if self.style == COLON else token.split()[0])

    def value_length(self) -> int:
        style, word, before, ending = self.style, self.word, self.before, self.follows[:1]
        is_last = ending in (b",", b")") or (not ending and style == EQUALS)
        in_list = before.rstrip().endswith((b"(", b",", b"{")) or (before.isspace() and is_last)
        is_setting = style == OPTION or (style == EQUALS and not (in_list and is_last))
        has_line = style in (COLON, ASSIGNED) and not in_list and (starts_line(before) or self.level == SECRET_LINE)
        is_certain = is_setting and (self.name.isupper() or (has(word, DIGITS) and not has(word, b"([")))
        if not is_certain and _is_expression(word, self.line):
            return 0
        if word.lstrip(b"$-").replace(b".", b"").isdigit():
            return len(word) * (word.isdigit() and len(word) >= (3 if self.level >= SECRET else 6))
        bare = word.rstrip(b".:!?]}),").lstrip(b"&*$:@")
        is_word = not bare.translate(None, _IN_WORDS) and not is_jumbled(bare)
        if is_word and has(bare, DIGITS):
            is_word = not is_setting and (b"_" in bare or ending in (b";", b",")) and is_name(bare)
        if not is_word:
            return len(self.whole if has_line and style == COLON and ending in b" ;" else word)
        # A plain word is a secret only where neither a variable nor a sentence would stand.
        if bare == self.name:
            return 0
        if is_setting:
            is_variable = (before.isspace() or ending in (b",", b")")) and b"_" in bare and not self.name.isupper()
            is_usage = style == OPTION and (bare.lower() in PROSE or echoes(self.name, bare.lower()))
            return 0 if is_usage or (is_variable and is_name(bare)) else len(word)
        return len(self.whole) * (has_line and self.is_setting_line(bare))

    def is_setting_line(self, bare: bytes) -> bool:
        """Whether plain words are the value in a line of YAML, INI or headers."""
        whole = self.whole
        if len(bare) < 3 or whole.endswith((b",", b";", b":", b")")) or has(whole, b"=|(") or is_prose(whole):
            return False
        if self.level < SECRET_LINE and self.before.strip(b" \t-") and whole != self.word:
            return False
        if self.style == ASSIGNED:
            return not self.before and b"_" not in bare and len(bare) > 3 and not echoes(self.name, bare)
        parts = split_words(bare.decode(errors="replace")) or [""]
        is_class = bare[:1].isupper() and not bare.isupper() and (len(parts) > 1 or is_name(bare))
        # People choose passwords that look like classes.
        return not is_class or (b"pass" in self.name.lower() and parts[-1].encode() not in TYPES)


def _is_expression(word: bytes, line: bytes) -> bool:
    """Whether it starts with a call, an index, a generic type or a path of attributes."""
    line = line.replace(b"::", b".").replace(b"->", b".").replace(b"?.", b".").lstrip(b"&*!$@(+-[{")
    rest = line.lstrip(PATH + b"$")
    head = line[: len(line) - len(rest)]
    if rest.startswith(b"()") or (rest.startswith(b"(") and b", " in rest and b")" in rest):
        return True
    if head[:1].isdigit() or any(len(part) > 5 and is_jumbled(part) for part in head.replace(b"_", b".").split(b".")):
        return False
    if len(word) >= 12 and has(word, DIGITS) and is_jumbled(word, 8) and not has(line, b"(["):
        return False
    if word[:1] in b"([{":
        return not line or rest[:1] in b" ,)]}([:\"'" or not (head or has(word, DIGITS))
    if head and rest[:1] in (b"(", b"[", b"<", b"{"):
        closing = b")]>}"[b"([<{".index(rest[0])]
        is_closed = closing in rest or rest[1:2] in b"\"'" or rest.endswith((b",", b"(", b"[", b"{"))
        return is_closed and (len(head) > 3 or b" " in line or not is_jumbled(word))
    if b"." not in head.strip(b".") or head.rpartition(b".")[2].isdigit() or (has(head, DIGITS) and is_jumbled(head)):
        return False
    return not rest.removeprefix(b"!")[:1].strip(b" ,;)]}`\"'\\:")
