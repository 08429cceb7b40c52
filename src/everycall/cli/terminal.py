"""Recorded text on a terminal: made harmless, and measured in cells."""

import unicodedata
from collections.abc import Callable


def printable(text: str, quote: Callable[[str], str] = ascii) -> str:
    """The text with its control characters spelt out, so that it cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else quote(character)[1:-1] for character in text)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)
