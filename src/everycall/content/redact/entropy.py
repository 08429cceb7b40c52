"""Tell generated text from words, where a name leaves room for doubt."""

from everycall.content.redact.names import CLASSES, KEY_LIKE, TOKEN

DIGITS = b"0123456789"
LETTERS = bytes([*range(65, 91), *range(97, 123)])
PATH = LETTERS + DIGITS + b"_."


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
    return has(word, LETTERS) and (len(word) >= (24 if word.isalpha() else 12) or word.isupper() or is_jumbled(word))
