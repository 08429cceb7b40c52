"""A query's cells as JSON and as text, and a parameter from text."""

import datetime
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

type Row = tuple[Any, ...]

_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def as_json(cell: object) -> str:
    encoded = _encoder.encode(cell)
    # msgspec writes NaN and the infinities as null, which would pass for SQL NULL.
    return (_encoder.encode(_name_infinities(cell)) if b"null" in encoded else encoded).decode()


def _name_infinities(cell: object) -> object:
    if isinstance(cell, float) and not math.isfinite(cell):
        return _NOT_FINITE[repr(cell)]
    if isinstance(cell, dict):
        return {key: _name_infinities(item) for key, item in cell.items()}
    if isinstance(cell, list | tuple):
        return [_name_infinities(item) for item in cell]
    return cell


def as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, datetime.timedelta):
        return str(cell)
    return as_json(cell).strip('"')


def as_spreadsheet_text(cell: object) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = as_text(cell)
    return "'" + text if not is_number(cell) and _FORMULA.match(text) else text


def from_text(text: str) -> object:
    """What a user typed: JSON where it parses as JSON, and else the text itself."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


def is_number(cell: object) -> bool:
    return type(cell) in (int, float, Decimal)
