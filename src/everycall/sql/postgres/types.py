"""PostgreSQL's types, as far as a meaning depends on them.

A type is a name such as `bigint` or `text[]`, or None where one of DuckDB's own functions leaves it open. `inexact` is
a `numeric` that DuckDB holds as a float, such as a quotient. A `literal` is NULL or quoted text, and fits any type.
"""

from collections.abc import Iterable

from sqlglot import exp

from everycall.sql.dialect import for_people, text_literal
from everycall.sql.outcome import refusal

type Type = str | None
type Meaning = tuple[Type, str | None]  # the result's type, and a template unless DuckDB means the same

# Each type is promoted to those after it.
LADDERS = (("int", "bigint", "numeric", "inexact", "float"), ("date", "timestamp", "timestamptz"))
_PROMOTIONS = {each: ladder[index:] for ladder in LADDERS for index, each in enumerate(ladder)}
_OF_CATALOG = {"VARCHAR": "text", "DOUBLE": "float"}


class Rounded(str):
    """The type of `round(x, 2)` and the like, which knows its decimal places for as long as it is only passed on."""

    places: int


def of_catalog(name: str) -> str:
    if name.startswith("MAP("):
        return of_catalog(name[:-1].rpartition(" ")[2]) + "{}"
    item, bracket, rest = name.partition("[")
    return _OF_CATALOG.get(item, item.lower()) + bracket + rest


def of_number(digits: str) -> str:
    if digits.isdecimal() and len(digits) <= 38:
        return "int" if int(digits) < 2**31 else "bigint" if int(digits) < 2**63 else "numeric"
    return "inexact" if "e" in digits.lower() or len(digits) > 38 else "numeric"


def promotes(given: str, wanted: str) -> bool:
    return wanted in _PROMOTIONS.get(given, (given,))


def common(types: Iterable[Type]) -> Type:
    """The type of a CASE or a UNION with these branches."""
    found = set(types) - {"literal"}
    if "value" in found:
        return "value"
    if found and all(map(is_list, found)):
        return list_of(common(map(item_of, found)))
    widest = (str(wide) for wide in found if wide and all(each and promotes(each, wide) for each in found))
    return next(widest, None) if found else "literal"


def is_list(of: Type) -> bool:
    return bool(of and of.endswith("[]"))


def list_of(item: Type) -> str:
    return f"{'text' if item == 'literal' else item or ''}[]"


def item_of(of: Type) -> Type:
    """Of a list, a map or a value."""
    return "value" if of == "value" else of[:-2] or None if of and of.endswith(("[]", "{}")) else None


def embedded(text: str) -> str:
    """Any text, as a literal in a template."""
    return text_literal(text).replace("{", "{{").replace("}", "}}")


def unless(condition: str, complaint: str, template: str) -> str:
    return f"CASE WHEN {condition} THEN error({embedded(complaint)}) ELSE {template} END"


def constant(node: exp.Expr, what: str) -> str:
    if not node.unnest().is_string:
        raise refusal(f"The {what} {for_people(node)} is not a constant", "Write it in quotes, or as a parameter.")
    return node.unnest().name
