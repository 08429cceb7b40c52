"""The options that several commands take."""

import argparse
import io
import os
import sys

from everycall.sql import QueryError
from everycall.sql.cells import from_text


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="source", metavar="DIR|URL", help="the store or server to read (default: this project's)"
    )


def add_parameters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--param", action="append", default=[], type=_parameter, metavar="NAME=VALUE", help="JSON, or else text"
    )


def read_sql(given: str | None) -> str:
    """The text of a SQL argument, which is stdin's if it is `-` or left out."""
    if given is None and sys.stdin.isatty():
        raise QueryError("invalid_sql", "No query was given.", 'Try: everycall query "SELECT * FROM runs"')
    data = sys.stdin.buffer if given in (None, "-") else io.BytesIO(os.fsencode(given))
    try:
        return io.TextIOWrapper(data, encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise QueryError("invalid_sql", "The query is not UTF-8 text.", "Save it as UTF-8.") from None


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError(f"{text!a} is not a whole number from 1 to 1000000")
    return int(text)


def _parameter(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, from_text(value)
