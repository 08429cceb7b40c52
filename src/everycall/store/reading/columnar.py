"""Hand columns of rows to DuckDB, typed by the rows' declaration.

They travel as JSON in a file. Arrow is quicker for each value, but building an Arrow array imports numpy and
pandas wherever they are installed, which alone takes longer than a small query may.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import msgspec

type RowType = type[msgspec.Struct]

ROWS_PER_LINE = 512
_SCALARS = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", bytes: "BLOB"}
_encode = msgspec.json.Encoder().encode


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@cache
def column_types(row_type: RowType) -> dict[str, str]:
    """The DuckDB type of each field."""
    return {name: _sql_type(row_type.__annotations__[name]) for name in row_type.__struct_fields__}


def _sql_type(annotation: Any) -> str:
    parts = [_sql_type(part) for part in get_args(annotation) if part is not NoneType]
    origin = get_origin(annotation)
    if isinstance(annotation, UnionType):
        return parts[0]
    if origin is list:
        return f"{parts[0]}[]"
    return f"MAP({', '.join(parts)})" if origin is dict else _SCALARS[annotation]


def as_columns(row_type: RowType, rows: Iterable[msgspec.Struct]) -> dict[str, Sequence[Any]]:
    return dict(zip(row_type.__struct_fields__, zip(*map(msgspec.structs.astuple, rows), strict=True), strict=False))


class StagedRows:
    """Rows of one type, gathered in a file in `folder` until DuckDB reads them."""

    def __init__(self, row_type: RowType, folder: str) -> None:
        self.count = 0
        self._types = column_types(row_type)
        self._path = os.path.join(folder, f"{row_type.__name__}-{os.urandom(4).hex()}.jsonl")
        self._longest_line = 0

    def add(self, columns: Mapping[str, Sequence[Any]]) -> None:
        count = len(next(iter(columns.values()), ()))
        if not count:
            return
        # Most optional fields are unset throughout, and a column that is left out reads as NULL.
        filled = {name: cells for name, cells in columns.items() if cells[0] is not None or cells.count(None) < count}
        with open(self._path, "ab") as file:
            for start in range(0, count, ROWS_PER_LINE):
                line = _encode({name: cells[start : start + ROWS_PER_LINE] for name, cells in filled.items()})
                self._longest_line = max(self._longest_line, len(line))
                file.write(line + b"\n")
        self.count += count

    def select(self) -> str:
        if not self.count:
            nulls = ", ".join(f'NULL::{type} AS "{name}"' for name, type in self._types.items())
            return f"SELECT {nulls} WHERE false"
        lists = ", ".join(f""""{name}": '{type.replace("BLOB", "VARCHAR")}[]'""" for name, type in self._types.items())
        outputs = ", ".join(
            f'from_base64(unnest("{name}")) AS "{name}"' if type == "BLOB" else f'unnest("{name}") AS "{name}"'
            for name, type in self._types.items()
        )
        # With `ignore_errors`, a number past 64 bits, which only a provider could send, is NULL and fails no query.
        return f"""SELECT {outputs} FROM read_json({literal(self._path)}, format = 'newline_delimited',
            columns = {{{lists}}}, maximum_object_size = {self._longest_line + (1 << 20)}, ignore_errors = true,
            hive_partitioning = false)"""

    def discard(self) -> None:
        if self.count:
            os.unlink(self._path)
