"""Queries and answers as JSON lines between a client and a server, with every cell's type kept.

A cell that JSON has no plain form for is an object of one key, which names its type.
"""

import base64
import json
import math
import uuid
from collections.abc import Callable, Generator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any

import msgspec

from everycall.sql.answer import Answer
from everycall.sql.execution import Request

_PLAIN = (str, int, bool, type(None))
_MICROSECOND = timedelta(microseconds=1)
# A datetime is a date too, so it goes first.
_TAGGED: dict[str, tuple[Any, Callable[[Any], object], Callable[[Any], object]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "interval": (timedelta, lambda cell: cell // _MICROSECOND, lambda count: count * _MICROSECOND),
    "decimal": (Decimal, str, Decimal),
    "float": (float, repr, float),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, lambda cell: base64.b64encode(cell).decode(), base64.b64decode),
    "dict": (dict, lambda cell: [[_tag(key), _tag(item)] for key, item in cell.items()], dict),
    "tuple": (tuple, lambda cell: list(map(_tag, cell)), tuple),
}


class _Asked(msgspec.Struct, forbid_unknown_fields=True):
    sql: str
    params: dict[str, Any] = {}
    max_rows: Annotated[int, msgspec.Meta(ge=0)] | None = None
    max_wall: Annotated[float, msgspec.Meta(gt=0)] | None = None
    internal: bool = False
    explain: bool = False


def encode_request(request: Request) -> bytes:
    """Raises TypeError for a parameter that has no place in a query."""
    params = {name: _tag(given) for name, given in request.params.items()}
    return json.dumps(request._replace(params=params)._asdict()).encode()


def decode_request(body: bytes, type: type[Request] = Request) -> Request:
    """Raises ValueError."""
    asked = msgspec.convert(json.loads(body), _Asked)
    try:
        asked.params = {name: untag(json.dumps(given)) for name, given in asked.params.items()}
    except (TypeError, KeyError, ArithmeticError, AttributeError) as error:
        raise ValueError(f"a parameter cannot be read: {error}") from None
    return type(*msgspec.structs.astuple(asked))


def answer_lines(answer: Answer) -> Generator[bytes]:
    """`["rows", columns, value columns, rows]` for each batch, then `["outcome", outcome]`."""
    for rows in answer.batches():
        cells = [[cell if type(cell) in _PLAIN else _tag(cell) for cell in row] for row in rows]
        yield _line("rows", answer.columns, answer.value_columns, cells)
    yield _line("outcome", _tag(answer.outcome))


def untag(text: bytes | str) -> Any:
    return json.loads(text, object_pairs_hook=_untag)


def _line(*parts: object) -> bytes:
    return json.dumps(parts, separators=(",", ":")).encode() + b"\n"


def _tag(cell: object) -> object:
    if isinstance(cell, _PLAIN) or (isinstance(cell, float) and math.isfinite(cell)):
        return cell
    if isinstance(cell, list | set | frozenset):
        return list(map(_tag, cell))
    for name, (kind, encode, _) in _TAGGED.items():
        if isinstance(cell, kind):
            return {name: encode(cell)}
    raise TypeError(f"its type is {type(cell).__name__}")


def _untag(pairs: list[tuple[str, Any]]) -> object:
    [(name, content)] = pairs
    return _TAGGED[name][2](content)
