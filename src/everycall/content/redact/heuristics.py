"""Tell a secret from the placeholder, code or prose that more often follows its name, by part of one line."""

import functools

from everycall.content.redact.names import (
    CLASSES,
    KEY_LIKE,
    LISTED,
    SECRET,
    SECRET_LINE,
    SECRET_TEXT,
    TOKEN,
    sensitivity,
    split_words,
)
from everycall.content.redact.shapes import compiled

# How a value follows its name: `a=b`, `a = b`, `a: b`, `?a=b`, `<a>b`, `"a": b`, `--a b`, `a b`, and `a("b")`.
EQUALS, ASSIGNED, COLON, QUERY, ELEMENT, LITERAL, OPTION, SPACED, ARGUMENT = range(9)


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


CONSTANTS = _words("null None true false True False b u")
SCHEMA_KEYS = _words("type title description format anyOf oneOf $ref items minLength maxLength pattern writeOnly")
TYPES = _words("str string bytes int integer bool boolean float number any object dict list text type unknown")
_KEYWORDS = TYPES | _words("""null none nil true false undefined yes no on off required optional await new not lambda
    function async self this include omit same-origin inherit redacted !vault""")
PROSE = _words("""a an the to for of if is are be or and with in on as by from that this it not your you must use used
    when optional required""")
_ALGORITHMS = _words("base sha sha- md aes aes- utf- argon pbkdf oauth uint int hs rs es")
SCHEMES = _words("bearer basic token digest apikey api-key bot key negotiate ntlm aws4-hmac-sha256")

DIGITS = b"0123456789"
LETTERS = bytes([*range(65, 91), *range(97, 123)])
PATH = LETTERS + DIGITS + b"_."
_IN_WORDS = PATH + b"-'/" + bytes(range(128, 256))
_OPERATORS = (b" ?", b" | ", b" || ", b" + ", b" or ", b" if ")

_PLACEHOLDER = (
    # Templates, shell variables and format fields.
    rb"\$?\{[{%]|[$#]?\{[\w.:!\[\]()'\" -]*\}|\$\(|\$(?:[A-Z_]+|[a-z_]+|[A-Z]\w*_\w+|\d)$|%\w+%$|os\.environ/"
    rb"|%(?:\(\w+\))?[srd](?![^\s,;:.)'\"&\\])"
    # What documents write in place of a secret.
    rb"|<[\w /.-]+>|&lt;[\w -]+&gt|\[[A-Za-z ]+\]+$|[*.xX#?_-]*$|(?:your|YOUR)[-_ ]|[\w-]{0,12}(?:\.\.\.|\*\*\*+)$"
    rb"|[\w-]+[-_](?:here|HERE)$"
)
# Colours, addresses, regular expressions, versions and object identifiers, which also stand under `token` and `auth`.
_NOTATION = (
    rb"#[0-9a-fA-F]{3,8}$|#[^\d]*$|https?:|\[.*\]|\(.*\)|\^.*[$*+\\]|[\^~]?\d+\.\d[\d.]*(?:-[a-z]+[\d.]*)?$|[\d.]*\.$"
)
# An object whose other strings all have such names is an event of a stream, a lexer's token or a model's.
EVENT_KEYS = _words("""token type kind event object id model role text content delta value finish_reason status run_id
    request_id created_at timestamp""")
# Variables and verdicts that follow the word `password` without being one.
_NOT_CHOSEN = _words("""answer config default string value result option params secret phrase please enter prompt
    password incorrect invalid mismatch failure unicode""")


def has(text: bytes, characters: bytes) -> bool:
    return len(text.translate(None, characters)) < len(text)


def is_jumbled(text: bytes, run: int = 4) -> bool:
    """Whether it changes between cases and digits more often than names do: once in `run` characters."""
    classes = text.translate(CLASSES)
    changes = sum(map(classes.count, (b"aA", b"a0", b"A0", b"0a", b"0A", b"AAa")))
    return changes >= 2 and changes * run > len(text) - classes.count(b" ")


def is_random(text: bytes) -> bool:
    """Whether it looks like a generated key, and not like a name, a path or a sentence."""
    if len(text) < 8 or text.translate(None, PATH + b"-+/=~") or (text.startswith(b"/") and not is_jumbled(text)):
        return False
    if len(text) < 16:
        return text.isalnum() and has(text, DIGITS) and is_jumbled(text)
    if has(text, DIGITS) and (text.isalnum() or not text.translate(None, DIGITS + b"abcdefABCDEF-")):
        return has(text, LETTERS)
    return is_jumbled(text, 8 if has(text, DIGITS) and len(text) >= 24 else 4)


def is_secret_value(level: int, text: bytes) -> bool:
    """Whether a whole string under a name of this level is a secret."""
    if level == KEY_LIKE:
        return is_random(text)
    if level > TOKEN or text[:7].lower() == b"bearer ":
        return bool(text)
    # What a model streams and a lexer yields is short, a word, or has spaces.
    word = text.rstrip(b".,:;!?")
    if len(word) < 6 or not word.isascii() or len(text.split()) > 1 or text != text.strip():
        return False
    if has(word, DIGITS):
        return len(word) > 6 or word.isalnum()
    return has(word, LETTERS) and (len(word) >= (24 if word.isalpha() else 12) or word[1:] != word[1:].lower())


def _is_placeholder(text: bytes) -> bool:
    """Generated passwords start with `%s` or `{{` too, but no placeholder has a random part."""
    return bool(compiled(_PLACEHOLDER).match(text)) and not any(map(is_random, compiled(rb"[^\W_]+").findall(text)))


def could_be_chosen(text: bytes) -> bool:
    """Whether a `token` that is no part of a stream may be a credential that a person made up."""
    return len(text) >= 6 and text.isascii() and text.split() == [text] and has(text, LETTERS)


def _is_event(line: bytes) -> bool:
    """Whether the JSON object that is open at the end of this text may be an event of a stream."""
    return b"{" in line and EVENT_KEYS.issuperset(
        compiled(rb"(\w+)[\\\"']+: ?\\*[\"']").findall(line.rpartition(b"{")[2])
    )


def is_lone_secret(level: int, word: bytes) -> bool:
    """Whether a word with no sign or quotes to mark it as a value is a secret."""
    if level < SECRET or len(word) < 6 or has(word, b' ("[{') or word.endswith(b":"):
        return is_random(word)
    is_path = has(word, b"_./") and not word.translate(None, PATH + b"/-:")
    is_known = is_path or word.rstrip(DIGITS).lower() in _ALGORITHMS
    return is_random(word) or (has(word, DIGITS) and has(word, LETTERS) and not is_known)


def is_login(userinfo: bytes) -> bool:
    """Whether what precedes a URL's host has a password, or is a token."""
    user, colon, password = userinfo.partition(b":")
    if not colon:
        return not (_is_placeholder(user) or (user.isalpha() and user.islower() and len(user) < 16))
    return is_random(user) or not (
        _is_placeholder(password) or password.lower() in (b"pass", b"password", b"passphrase")
    )


def starts_line(before: bytes) -> bool:
    return not before.strip(b" \t-") or before.endswith((b'"', b"'"))


def starts_schema(text: bytes) -> bool:
    words = text.replace(b"\\n", b"").translate(None, b" \n\\\"'").partition(b",")[0].partition(b":")
    return words[0][1:] in SCHEMA_KEYS and (words[0] != b"{type" or words[2].partition(b"}")[0] in TYPES)


def closes_string(before: bytes, quote: bytes, rest: bytes) -> bool:
    """Whether a quote ends a string that holds the name, as in `input("Password: ")`."""
    if rest[:1].isalnum():
        return False
    if (before.count(quote) - before.count(b"\\" + quote)) % 2:
        return rest[:1] in b" ),;:]}+.%\\" or quote not in rest
    return quote not in rest and len(rest) < 8


def is_secret_string(level: int, style: int, name: bytes, before: bytes, text: bytes, after: bytes = b"") -> bool:
    """Whether a quoted value is a secret. `before` its name and `after` it is the rest of its line."""
    if level == LISTED:
        return True
    scheme, _, rest = text.partition(b" ")
    if is_stand_in(name, rest if scheme.lower() in SCHEMES else text.strip()) or before.endswith((b'? "', b"? '")):
        return False
    if style == ARGUMENT and text.rstrip().endswith(b":"):  # a prompt
        return False
    if style == SPACED:
        is_statement = name.isupper() or before.endswith((b" with ", b" login ", b" encrypted "))
        return is_lone_secret(level, text) or (is_statement and level >= SECRET and not is_prose(text))
    # Two strings side by side are as often two names.
    is_doubtful = level < SECRET and not (level == SECRET_TEXT and len(split_words(name.decode(errors="ignore"))) > 1)
    if style == ARGUMENT and (is_doubtful or _is_variable(text)):
        is_made_up = is_jumbled(text) or (name == b"token" and has(text, DIGITS) and is_secret_value(level, text))
        return is_random(text) if level == KEY_LIKE else is_made_up or is_lone_secret(SECRET, text)
    if (level < SECRET and compiled(_NOTATION).match(text)) or len(text) < 2 or (len(text) < 4 and not has(text, PATH)):
        return False
    if level == TOKEN and name.lower() == b"token" and could_be_chosen(text):
        is_event = b"type=" in before or _is_event(before + b" " + after.partition(b"}")[0])
        level = TOKEN if is_event and name.islower() else SECRET_TEXT
    is_sentence = scheme.istitle() and b" " in rest and not has(text, DIGITS) and is_prose(text)
    return is_secret_value(level, text) and not (is_sentence or echoes(name, text) or rest.startswith(b"| "))


def is_stand_in(name: bytes, text: bytes) -> bool:
    """Whether it is a placeholder, a keyword or a type, or lacks what a secret of this name must have."""
    if _is_placeholder(text) or text.lower().rstrip(b".:]}),?`") in _KEYWORDS:
        return True
    is_card = name.lower().endswith((b"card", b"number"))
    return not has(text, DIGITS) if is_card else _is_plain_cookie(name, text)


def echoes(name: bytes, text: bytes) -> bool:
    """Whether a value only repeats its name, as in `AUTHORIZATION = "authorization"`."""
    name = name.rpartition(b".")[2]
    same_words = text.translate(None, b"._-") == name.lower().translate(None, b"_-")
    return same_words or text == name or (b"_" in name and text.lower() == name.lower())


@functools.lru_cache(1024)
def is_name(word: bytes) -> bool:
    """Whether a value is itself what a secret might be called."""
    return sensitivity(word.decode(errors="replace")) >= KEY_LIKE or word.lower().endswith(b"key")


def _is_variable(word: bytes) -> bool:
    """Whether it is how a program would name a secret or a header, and not a secret such as `my-secret-2024`."""
    if b"-" in word:
        return word.lower().startswith((b"x-", b"set-", b"proxy-", b"api-", b"www-")) and is_name(word)
    is_spelt = (word.islower() or b"_" in word) and not word[-2:].isdigit() and not word.translate(None, PATH)
    return is_spelt and is_name(word.removesuffix(b"_id").removesuffix(b"_ID"))


def _is_plain_cookie(name: bytes, text: bytes) -> bool:
    """Whether it is a cookie header that holds only preferences, such as `theme=dark`."""
    if b"cookie" not in name.lower() or len(text) > 150:
        return False
    first = compiled(rb"[^ &;<]*").findall(text)[0]
    if b"=" not in first.rstrip(b"="):
        word = first.rstrip(b"\"',)")
        return not (is_secret_value(TOKEN, word) or (could_be_chosen(word) and not text[len(first) :].startswith(b" ")))
    pairs = [pair.partition(b"=")[::2] for pair in text.lower().split(b";")]
    is_named = any(is_name(key) or b"sess" in key or b"remember" in key or key.endswith(b"id") for key, _ in pairs)
    values = [pair.partition(b"=")[2].strip(b"\\\"' ") for pair in text.split(b";")]
    return not is_named and not any(is_lone_secret(SECRET, value) or len(value) > 32 for value in values)


def is_prose(line: bytes) -> bool:
    words = line.lower().split()
    if len(words) < 2 or has(words[0], DIGITS + b"="):
        return False
    return not PROSE.isdisjoint(words) or line.endswith((b".", b":", b"?")) or any(map(is_name, words[:4]))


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
        is_set = name == b"token" and len(word) >= 6 and (style == EQUALS or (style == COLON and not before.strip()))
        if level == TOKEN and (style == OPTION or is_set or (style == EQUALS and name.isupper())):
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
            return len(word) * (is_secret_value(level, word) and _has_content(word) and not word.startswith(b"<"))
        if self.is_operand() or self.is_remark():
            return 0
        if word.lower().rstrip(b"`.") in SCHEMES and (self.follows[:1] == b" " or level == SECRET_LINE):
            return self.header_length()
        if not is_secret_value(level, word) or not _has_content(word):
            return 0
        return self.value_length()

    def is_location(self) -> bool:
        """A path, an address or a regular expression."""
        word = self.word
        if self.before.endswith(b"?P<"):
            return True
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
        token = self.whole[len(self.word) :].strip() or self.follows.strip().partition(b" ")[0].partition(b'"')[0]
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
        if word.startswith(b"0x") and len(word) <= 6:
            return 0
        if word.lstrip(b"$-").replace(b".", b"").isdigit():
            return len(word) * (word.isdigit() and len(word) >= (3 if self.level >= SECRET else 6))
        bare = word.rstrip(b".:!?]}),").lstrip(b"&*$:@")
        is_word = not bare.translate(None, _IN_WORDS) and not is_jumbled(bare)
        if is_word and has(bare, DIGITS):
            is_word = not is_setting and (b"_" in bare or ending in (b";", b",")) and is_name(bare)
            is_word &= not bare[-3:].isdigit() or bare.endswith((b"256", b"512"))
        if not is_word:
            return len(self.whole if has_line and style == COLON and ending in b" ;" else word)
        # A plain word is a secret only where neither a variable nor a sentence would stand.
        if bare == self.name:
            return 0
        if is_setting:
            is_variable = (before.isspace() or ending in (b",", b")")) and b"_" in bare and not self.name.isupper()
            is_usage = style == OPTION and (bare.lower() in PROSE or echoes(self.name, bare.lower()))
            return 0 if is_usage or (is_variable and is_name(bare)) else len(word)
        if has_line and self.is_setting_line(bare):
            return len(self.whole)
        return len(bare) * (word.startswith(bare) and self.is_chosen_word(bare))

    def is_chosen_word(self, bare: bytes) -> bool:
        """Whether a word is a password in a log line or a printed object. A variable's name would say what it holds."""
        ends_value = self.line[len(bare) :][:1] in b",)}" or self.follows.startswith(b" }")
        if not ends_value or len(bare) < 6:
            return False
        if not self.name.lower().endswith((b"password", b"passwd")) or b"-" in bare:
            return self.level >= TOKEN and bare.count(b"-") > 1
        is_code = b"." in self.name or is_name(bare) or bare[:1] == b"_" or b"pass" in bare.lower() or bare.isupper()
        is_verdict = bare.lower() in _NOT_CHOSEN or bare.lower().endswith((b"ed", b"ing", b"str", b"field", b"type"))
        return not (is_code or is_verdict or (b"_" in bare and bare.islower()))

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
        is_class = (
            bare.lstrip(b"_")[:1].isupper() and not bare.isupper() and b"_" not in bare[1:] and b"-" not in self.name
        )
        is_class = is_class and (len(parts) > 1 or is_name(bare))
        # People choose passwords that look like classes.
        return not is_class or (b"pass" in self.name.lower() and parts[-1].encode() not in TYPES)


def _has_content(word: bytes) -> bool:
    return not word.isascii() or has(word, LETTERS + DIGITS)


def _is_expression(word: bytes, line: bytes) -> bool:
    """Whether it starts with a call, an index, a generic type or a path of attributes."""
    line = (
        line.replace(b"::", b".").replace(b"->", b".").replace(b"?.", b".").replace(b".#", b".").lstrip(b"&*!$@(+-[{")
    )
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
    last = head.rpartition(b".")[2]
    is_numbered = last.isdigit() or (last[-2:].isdigit() and not last.endswith((b"16", b"32", b"64", b"256", b"512")))
    if b"." not in head.strip(b".") or is_numbered or (has(head, DIGITS) and is_jumbled(head)):
        return False
    return not rest.removeprefix(b"!")[:1].strip(b" ,;)]}`\"'\\:")
