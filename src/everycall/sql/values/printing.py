"""Load the values of the rows that made it into the answer."""

from collections.abc import Iterator

from everycall.evidence.values import parse
from everycall.sql.cells import Row
from everycall.sql.outcome import Evaluations
from everycall.sql.values import handles
from everycall.sql.values.paths import UNAVAILABLE, printable
from everycall.sql.values.reader import Reader
from everycall.sql.values.shapes import Kind


def with_values(rows: list[Row], kinds: list[Kind], reader: Reader) -> Iterator[tuple[list[Row], Evaluations]]:
    """The rows with their handles replaced, in pieces that fit in memory, each with the reads that it took."""
    table = [list(row) for row in rows]
    cells = []
    for number, row in enumerate(table):
        for index, kind in enumerate(kinds):
            cell = row[index]
            if cell is not None and kind is Kind.VALUE:
                cells.append((number, index))
            elif cell is not None and kind is Kind.PACKED:
                row[index] = {UNAVAILABLE: cell["state"]} if cell["state"] else cell["known"]
    filled = sent = 0
    evaluations = Evaluations()
    for values in reader.batches([table[number][index] for number, index in cells], parse):
        for (number, index), value in zip(cells[filled : filled + len(values)], values, strict=True):
            _count(table[number][index], value, evaluations)
            table[number][index] = printable(value)
        filled += len(values)
        if filled < len(cells):
            ready = cells[filled][0]
            yield [tuple(row) for row in table[sent:ready]], evaluations
            table[sent:ready] = [[]] * (ready - sent)
            sent, evaluations = ready, Evaluations()
    yield [tuple(row) for row in table[sent:]], evaluations


def _count(handle: str, value: object, evaluations: Evaluations) -> None:
    """A computed value is not read again by printing it."""
    if handle[0] in (handles.STORED, handles.ABSENT) or handles.SEPARATOR in handle:
        evaluations.attempted += 1
        if isinstance(value, dict) and isinstance(value.get(UNAVAILABLE), str):
            evaluations.unavailable[value[UNAVAILABLE]] += 1
