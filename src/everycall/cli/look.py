"""How reports about runs are drawn: in colour and to the width of a terminal, or as plain text."""

import io
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from everycall.cli.terminal import printable, width_of
from everycall.spelling import TIME_UNITS, scaled

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"
STATUS_COLORS = {
    "succeeded": GREEN,
    "failed": RED,
    "provider_error": RED,
    "running": CYAN,
    "cancelled": YELLOW,
    "abandoned": YELLOW,
}


class Text(NamedTuple):
    text: str
    style: str = ""


type Line = Sequence[Text | str]


class Look(NamedTuple):
    """Lines are built from recorded text as it is. Only `draw` makes them safe to print, so nothing can skip that."""

    color: bool = False
    graphics: bool = False
    width: int | None = None

    def draw(self, lines: Iterable[Line]) -> str:
        return "".join(self._line(line) + "\n" for line in lines)

    def _line(self, line: Line) -> str:
        pieces = [(printable(piece.text), piece.style) for piece in map(_styled, line)]
        length = len("".join(text for text, _ in pieces).rstrip())
        cut = self.width is not None and length > self.width
        room = self.width - 3 if self.width and cut else length
        drawn = []
        for text, style in pieces:
            text = text[:room]
            room -= len(text)
            drawn.append(f"\x1b[{style}m{text}\x1b[0m" if self.color and style and text.strip() else text)
        return "".join(drawn) + "..." * cut


def for_stdout() -> Look:
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stdout.isatty():
        return Look()
    color = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Look(color, sys.stdout.encoding.lower() == "utf-8", max(shutil.get_terminal_size().columns, 80))


def table(headings: Sequence[str], rows: Sequence[Sequence[Text | str | Line]]) -> list[Line]:
    """A heading that starts with `>` aligns its column to the right. A column with nothing in it is left out."""
    cells = [[_pieces(cell) for cell in row] for row in rows]
    lines: list[list[Text | str]] = [[] for _ in range(len(rows) + 1)]
    for heading, *column in zip(headings, *cells, strict=True):
        if not any(map(_length, column)):
            continue
        column = [[Text(heading.removeprefix(">"), DIM)], *column]
        width = max(map(_length, column))
        for line, cell in zip(lines, column, strict=True):
            padding = " " * (width - _length(cell))
            line += [padding, *cell, "  "] if heading.startswith(">") else [*cell, padding, "  "]
    return list(lines)


def _styled(piece: Text | str) -> Text:
    return Text(piece) if isinstance(piece, str) else piece


def _pieces(cell: Text | str | Line) -> list[Text]:
    return [_styled(cell)] if isinstance(cell, Text | str) else list(map(_styled, cell))


def _length(cell: list[Text]) -> int:
    return sum(width_of(printable(piece.text)) for piece in cell)


def status(word: str) -> Text:
    return Text(word, STATUS_COLORS.get(word, ""))


def number(count: int | None) -> str:
    """Nothing for zero, so that the counts that matter stand out."""
    return f"{count:,}" if count else ""


def duration(nanoseconds: int | None) -> str:
    """Always three digits, so that a column of them lines up."""
    if nanoseconds is None:
        return ""
    amount, unit = scaled(nanoseconds, TIME_UNITS)
    return f"{amount:.{0 if amount >= 99.95 or unit == 'ns' else 1 if amount >= 9.995 else 2}f} {unit}"
