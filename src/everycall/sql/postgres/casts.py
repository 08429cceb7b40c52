"""Casts, and the text that a value of each type is written as."""

import re
from collections.abc import Iterable

from sqlglot import exp

from everycall.sql.dialect import for_people
from everycall.sql.outcome import refusal
from everycall.sql.postgres.types import Meaning, Rounded, Type, is_list, list_of, unless

TYPES = {
    **dict.fromkeys(("SMALLINT", "INT"), "int"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    **dict.fromkeys(("TEXT", "VARCHAR"), "text"),
    **{name: name.lower() for name in ("BIGINT", "BOOLEAN", "JSON", "JSONB", "UUID")},
    **{name: name.lower() for name in ("DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL")},
    "DECIMAL": "numeric",
    "INT128": "numeric",
    "VARBINARY": "bytea",
}
_TEXT = "CAST({0} AS TEXT)"
# A float goes over to an exponent one digit sooner in PostgreSQL.
_FLOAT_TEXT = rf"""CASE WHEN isnan({{0}}) THEN 'NaN' WHEN isinf({{0}}) THEN replace({_TEXT}, 'inf', 'Infinity')
    WHEN abs({{0}}) >= 1e15 AND abs({{0}}) < 1e16 THEN regexp_replace(regexp_replace(
        replace({_TEXT}, '.', ''), '(\d)(\d*?)0*$', '\1.\2e+15'), '\.e', 'e')
    ELSE regexp_replace({_TEXT}, '\.0$', '') END"""
_INTERVAL_TEXT = rf"""regexp_replace(regexp_replace(replace({_TEXT}, 'month', 'mon'),
    '(-1 (year|mon|day))\b', '\1s', 'g'), '(-\d+ \w+ )(\d)', '\1+\2', 'g')"""
_ZONE = r"'(:\d\d(\.\d+)?) ?(Z|[-+][\d:]+)$'"
# A year of few digits, or a zone's abbreviation but UTC and GMT. The two databases read these differently.
_UNCLEAR_TIME = r"^ *\d\d?\d?[-/]|\d (?i:[a-fh-tv-z][a-z]+t|(utc|gmt)[-+].*)$"
_CLEAR_TIME = "Write a time as in 2027-01-31 14:00+01, or with a region such as Europe/Paris"


def check_literals(nodes: Iterable[exp.Expr], target: Type) -> None:
    """Refuse quoted text that DuckDB would read as another `target` than PostgreSQL does."""
    for node in (node for node in nodes if node.is_string):
        if target in ("date", "timestamp", "timestamptz") and re.search(_UNCLEAR_TIME, node.name):
            raise refusal(f"The time {for_people(node)} is ambiguous", f"{_CLEAR_TIME}.")
        if target in ("timestamp", "timestamptz"):
            # DuckDB 1 reads an offset only after seconds.
            node.set("this", re.sub(r"(?<=\d[ T]\d\d:\d\d)(?=[-+Z])", ":00", node.name))
        if target in ("int", "bigint") and re.search("[.a-zA-Z]", node.name):
            raise refusal(f"{for_people(node)} is not a whole number", "Write a number without quotes.")


def near(constants: Iterable[exp.Expr]) -> str | None:
    """The template of a float that stands for a numeric: a rounding error away from a constant, it is that constant."""
    numbers = [f"({each.unnest().sql()})" for each in constants if each.unnest().is_number]
    arms = " ".join(f"WHEN abs({{0}} - {number}) < abs({number}) * 4e-16 THEN {number}" for number in numbers)
    return f"CASE {arms} ELSE {{0}} END" if arms else None


def snapped(number: str) -> str:
    """A float that is a rounding error away from a whole number or a half is that number, as a numeric would be."""
    half = f"round(2 * ({number})) / 2"
    return f"if(abs({number} - {half}) < least(abs({number}) * 5e-16, 0.01), {half}, {number})"


def target_of(to: exp.Expr) -> Type:
    name = getattr(to.this, "name", None)
    if name == "ARRAY" and to.expressions:
        item = target_of(to.expressions[0])
        if item == "numeric" and not to.expressions[0].expressions:
            # DuckDB's bare NUMERIC would round to three places.
            to.expressions[0].set("this", exp.DType.DOUBLE)
            return "inexact[]"
        return list_of(item)
    if name not in TYPES or (to.expressions and name not in ("VARCHAR", "DECIMAL")):
        raise refusal(
            f"The type {for_people(to)} is not supported",
            "Cast to text, bigint, numeric, float, boolean, date, timestamptz or interval, with no size.",
        )
    return TYPES[name]


def cast(node: exp.Cast, source: Type) -> Meaning:
    target, sizes = target_of(node.to), [each.name for each in node.to.expressions]
    word = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST"
    plain = f"{word}({{0}} AS {{1}})"
    if target == "text":
        text = as_text(node.this, source, "{0}")
        return target, f"left({text}, {int(sizes[0])})" if sizes else text
    if node.to.is_type("decimal") and not sizes:
        if source in ("int", "bigint", "numeric"):
            return target, "{0}" if source == "numeric" else "CAST({0} AS HUGEINT)"
        return "inexact", f"{word}({{0}} AS DOUBLE)"
    if target == "numeric" and source in ("inexact", "float"):
        return target, plain.replace("{0}", _TEXT)
    if target in ("int", "bigint") and source == "inexact":
        return target, plain.replace("{0}", f"round({snapped('{0}')})")
    if target == "time" and source == "timestamptz":
        return target, plain.replace("{0}", "CAST({0} AS TIMESTAMP)")
    if node.to.is_type("float"):
        return target, f"CAST({plain} AS DOUBLE)"
    if source in ("text", "literal") and word == "CAST":
        if target in ("int", "bigint"):
            complaint = "The text is not a whole number. Cast it to numeric first"
            return target, unless(f"regexp_matches({_TEXT}, '[.a-zA-Z]')", complaint, plain)
        if target == "bytea":
            return target, unless(
                rf"contains({_TEXT}, '\')", "Bytes cannot be written with escapes", f"encode({_TEXT})"
            )
        if target in ("date", "timestamp", "timestamptz") and source == "text":
            plain = unless(f"regexp_matches({{0}}, '{_UNCLEAR_TIME}')", _CLEAR_TIME, plain)
        elif target in ("date", "timestamp", "timestamptz"):
            check_literals([node.this], target)
        if target == "timestamp":
            # PostgreSQL ignores an offset here.
            return target, plain.replace("{0}", rf"regexp_replace({_TEXT}, {_ZONE}, '\1')")
        if source == "text":
            return target, plain
        if is_list(target) and node.this.name.startswith("{"):
            raise refusal("An array cannot be written as text", "Write it as ARRAY['a', 'b'].")
    return target, None


def as_text(node: exp.Expr, source: Type, operand: str) -> str:
    """`operand` stands for `node` in the template."""
    template = {"float": _FLOAT_TEXT, "interval": _INTERVAL_TEXT}.get(source or "", _TEXT)
    if isinstance(source, Rounded):
        template = f"CAST(CAST({_TEXT} AS DECIMAL(38, {source.places})) AS TEXT)"
    elif source == "inexact":
        raise refusal(
            f"It is unclear how many decimal places {for_people(node)} has as text",
            "Round it there, as in round(x, 2), or cast it to float.",
        )
    elif source == "numeric":
        template = rf"regexp_replace({_TEXT}, '^(-?)\.', '\10.')"
    elif is_list(source) or source in ("jsonb", "bytea") or isinstance(node.unnest(), exp.Tuple):
        raise refusal(f"{for_people(node)} cannot be made text", "Use array_to_string or to_json, or cast to json.")
    return template.replace("{0}", operand)
