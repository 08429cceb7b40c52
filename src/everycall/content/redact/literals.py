"""Tell a quoted or lone secret from a placeholder, a name or a sentence. Each function reads part of one line."""

import functools
import re

from everycall.content.redact.entropy import DIGITS, LETTERS, PATH, has, is_random, is_secret_value
from everycall.content.redact.names import KEY_LIKE, LISTED, SECRET, TOKEN, sensitivity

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

_placeholder = re.compile(
    # Templates, shell variables and format fields.
    rb"\$?\{[{%]|[$#]?\{[\w.:!\[\]()'\" -]*\}|\$\(|\$(?:[A-Z_]+|[a-z_]+|[A-Z]\w*_\w+|\d)$|%\w+%$|os\.environ/"
    rb"|%(?:\(\w+\))?[srd](?![^\s,;:)'\"&\\])"
    # What documents write in place of a secret.
    rb"|<[\w /.-]+>|\[[A-Za-z ]+\]+$|[*.xX#?_-]*$|(?:your|YOUR)[-_ ]|[\w-]{0,12}(?:\.\.\.|\*\*\*+)$"
).match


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
        return not (_placeholder(user) or (user.isalpha() and user.islower() and len(user) < 16))
    return is_random(user) or not (_placeholder(password) or password.lower() in (b"pass", b"password"))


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


def is_secret_string(level: int, style: int, name: bytes, before: bytes, text: bytes) -> bool:
    """Whether a quoted value is a secret."""
    if level == LISTED:
        return True
    scheme, _, rest = text.partition(b" ")
    if is_stand_in(name, rest if scheme.lower() in SCHEMES else text.strip()) or before.endswith((b'? "', b"? '")):
        return False
    if style == SPACED:
        return is_lone_secret(level, text) or (name.isupper() and level >= SECRET and not is_prose(text))
    # Two strings side by side are as often two names.
    if style == ARGUMENT and (level < SECRET or ((text.islower() or b"_" in text) and is_name(text))):
        return is_lone_secret(KEY_LIKE if level == KEY_LIKE else SECRET, text)
    # Under `token` and `auth` stand patterns, colours, addresses and object identifiers too.
    is_other = text.startswith((b"#", b"[", b"(", b"^", b"http")) or (b"." in text and not text.strip(DIGITS + b"."))
    if (level < SECRET and is_other) or len(text) < 2 or (len(text) < 4 and not has(text, PATH)):
        return False
    is_sentence = scheme.istitle() and b" " in rest and not has(text, DIGITS) and is_prose(text)
    return is_secret_value(level, text) and not (is_sentence or echoes(name, text) or rest.startswith(b"| "))


def is_stand_in(name: bytes, text: bytes) -> bool:
    """Whether it is a placeholder, a keyword or a type, or lacks what a secret of this name must have."""
    if _placeholder(text) or text.lower().rstrip(b".:]}),?`") in _KEYWORDS:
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


def _is_plain_cookie(name: bytes, text: bytes) -> bool:
    """Whether it is a cookie header that holds only preferences, such as `theme=dark`."""
    if b"cookie" not in name.lower() or len(text) > 150:
        return False
    if b"=" not in text:
        return not is_secret_value(TOKEN, text.partition(b" ")[0].rstrip(b"\"',)"))
    pairs = [pair.partition(b"=")[::2] for pair in text.lower().split(b";")]
    is_named = any(is_name(key) or b"sess" in key or key.endswith(b"id") for key, _ in pairs)
    values = [pair.partition(b"=")[2].strip(b"\\\"' ") for pair in text.split(b";")]
    return not is_named and not any(is_lone_secret(SECRET, value) or len(value) > 32 for value in values)


def is_prose(line: bytes) -> bool:
    words = line.lower().split()
    if len(words) < 2 or has(words[0], DIGITS + b"="):
        return False
    return not PROSE.isdisjoint(words) or line.endswith((b".", b":", b"?")) or any(map(is_name, words[:4]))
