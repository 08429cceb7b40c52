"""Facts as batches of columns.

A batch is a msgpack array of `[table number, row count, columns]`. Columns are in field order, and one that holds a
single value stands for that value in every row.
"""

from collections.abc import Buffer, Container, Iterable, Sequence
from itertools import compress
from typing import Any

import msgspec

from everycall.evidence.facts import TABLES, Fact, Facts
from everycall.evidence.transpose import columns_of

type Table = dict[str, list[Any]]
type Columns = dict[type[Fact], Table]

NUMBERS = {table: number for number, table in enumerate(TABLES)}

_decode_batch = msgspec.msgpack.Decoder(list[tuple[int, int, list[msgspec.Raw]]]).decode


def encode_facts(facts: Facts) -> bytes:
    return msgspec.msgpack.encode(
        [(NUMBERS[table], len(rows), columns_of(table, rows)) for table, rows in facts.items() if rows]
    )


def encode_columns(columns: Columns) -> bytes:
    return msgspec.msgpack.encode(
        [
            (NUMBERS[table], size(fields), [_shortened(fields[name]) for name in table.__struct_fields__])
            for table, fields in columns.items()
            if size(fields)
        ]
    )


def storable(facts: Facts) -> Facts:
    """The facts with what msgpack refuses put right: lone surrogates escaped, and integers kept within 64 bits."""
    return {
        table: [table(*map(_storable, msgspec.structs.astuple(row))) for row in rows] for table, rows in facts.items()
    }


def _storable(value: object) -> object:
    match value:
        case str():
            return value.encode(errors="backslashreplace").decode()
        case int():
            return max(-(1 << 63), min(value, (1 << 63) - 1))
        case list():
            return list(map(_storable, value))
        case dict():
            return {_storable(key): _storable(item) for key, item in value.items()}
    return value


def _shortened(column: list[Any]) -> list[Any]:
    return column[:1] if column[0] == column[-1] and column.count(column[0]) == len(column) else column


def decode(
    batches: Iterable[Buffer], tables: Container[type[Fact]] = TABLES, fields: Container[str] | None = None
) -> Columns:
    """The rows of all `batches`, optionally of some tables and fields only. A table with no rows is left out."""
    result: Columns = {}
    for batch in batches:
        for number, count, columns in _decode_batch(batch):
            if number >= len(TABLES) or (table := TABLES[number]) not in tables:
                continue
            names = table.__struct_fields__
            target = result.setdefault(table, {})
            for position, name in enumerate(names):
                if fields is None or name in fields:
                    if position < len(columns):
                        values = msgspec.msgpack.decode(columns[position])
                    else:
                        values = [table.__struct_defaults__[position - len(names)]]
                    target.setdefault(name, []).extend(values * count if len(values) < count else values)
    return result


def size(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def rows[F: Fact](columns: Columns, table: type[F]) -> list[F]:
    return list(map(table, *columns[table].values())) if table in columns else []


def as_facts(columns: Columns) -> Facts:
    return {table: rows(columns, table) for table in columns}


def keep_rows(columns: Columns, table: type[Fact], wanted: Sequence[bool]) -> None:
    """Drop, in place, the rows of `table` whose place in `wanted` is false."""
    if not any(wanted):
        del columns[table]
    elif not all(wanted):
        columns[table] = {name: list(compress(values, wanted)) for name, values in columns[table].items()}


def drop_runs(columns: Columns, run_ids: frozenset[str] | set[str]) -> Columns:
    """Drop, in place, every fact of these runs."""
    for table, fields in list(columns.items()):
        if run_ids and not run_ids.isdisjoint(fields.get("run_id", ())):
            keep_rows(columns, table, [run_id not in run_ids for run_id in fields["run_id"]])
    return columns
