"""What an expression compiles to: SQL for its result, SQL for why that is unknown, and the macros that these call."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sqlglot import exp

from everycall.sql.dialect import for_people, text_literal
from everycall.sql.outcome import QueryError
from everycall.sql.values.paths import LARGEST_WHOLE_FLOAT, STRINGS, comparable_lines, parse_comparable

_TAGGED_STRING = " OR ".join(f"""starts_with(j, '{{"{tag}":')""" for tag in STRINGS)
_FIRST_KEY = """split_part(j, '"', 2)"""
_FIRST_TEXT = """split_part(j, '"', 4)"""
# A loaded value `j` is JSON text in which equal values are equal, and null is NULL.
_OF_ONE_ARGUMENT = {
    # The state of the marker that the value is, or NULL.
    "value_unknown": f"""CASE WHEN starts_with(j, '{{"$unavailable":') THEN {_FIRST_TEXT} END""",
    # The state of a marker anywhere in it. Inside a string a quote is escaped, so no text can pass for one.
    "value_inexact": """CASE WHEN NOT contains(j, '{"$') THEN NULL
        WHEN contains(j, '{"$unavailable":') THEN split_part(split_part(j, '{"$unavailable":', 2), '"', 2)
        WHEN contains(j, '{"$truncated":') THEN 'truncated'
        WHEN contains(j, '{"$redacted":') THEN 'redacted'
        WHEN contains(j, '{"$opaque":') THEN 'unsupported' END""",
    "value_as_text": f"""CASE WHEN starts_with(j, '"') THEN j ->> '$'
        WHEN {_TAGGED_STRING} THEN j ->> ('/' || {_FIRST_KEY}) ELSE j END""",
    "value_unless_json": """CASE WHEN j[1] IN ('[', '{') AND value_as_text(j) = j
        THEN error('The JSON of a list or an object has no spaces. Compare its parts, or search value_text(...)')
        ELSE '' END""",
    "value_number": f"""TRY_CAST(CASE WHEN starts_with(j, '{{"$float":') THEN {_FIRST_TEXT} ELSE j END AS DOUBLE)""",
    "value_as_double": """CASE WHEN j IS NOT NULL THEN coalesce(value_number(j),
        error('The value ' || left(j, 60) || ' is not a number. try_cast(... AS float) skips such values')) END""",
    "value_as_operand": f"""CASE WHEN abs(value_number(j)) BETWEEN {2**53} AND {LARGEST_WHOLE_FLOAT}
        THEN error('Arithmetic would round the value ' || j || '. Cast it to bigint or to float first')
        ELSE value_as_double(j) END""",
    "value_as_boolean": """CASE WHEN j IN ('true', 'false') THEN j = 'true' WHEN j IS NOT NULL
        THEN error('The value ' || left(j, 60) || ' is not a boolean. Compare it, as in ... = true') END""",
    "value_time": """CASE WHEN starts_with(j, '"') THEN TRY_CAST(j ->> '$' AS TIMESTAMPTZ) END""",
    "value_rank": """CASE WHEN starts_with(j, '"') THEN 1 WHEN value_number(j) IS NOT NULL THEN 2
        WHEN j IN ('true', 'false') THEN 3 WHEN starts_with(j, '[') THEN 4 WHEN j IS NOT NULL THEN 5 END""",
    # The integer tells apart numbers that are the same as floats.
    "value_order": """CASE WHEN j IS NOT NULL THEN row(value_rank(j), coalesce(value_number(j), 0),
        coalesce(TRY_CAST(j AS HUGEINT), 0), value_as_text(j)) END""",
    # Here and in the next, `j` is an ordinary SQL value.
    "value_of_double": f"""CASE WHEN isnan(j) THEN '{{"$float":"NaN"}}'
        WHEN isinf(j) THEN '{{"$float":"' || if(j < 0, '-', '') || 'Infinity"}}'
        WHEN j = trunc(j) AND abs(j) < {LARGEST_WHOLE_FLOAT} THEN j::HUGEINT::VARCHAR ELSE to_json(j)::VARCHAR END""",
    "value_of": r"""CASE WHEN j IS NULL THEN NULL
        WHEN regexp_full_match(typeof(j), '\w*INT(EGER)?') THEN j::VARCHAR
        WHEN regexp_full_match(typeof(j), 'DOUBLE|FLOAT|DECIMAL[^[]*')
            THEN value_of_double(TRY_CAST(j::VARCHAR AS DOUBLE))
        WHEN regexp_full_match(typeof(j), '(VARCHAR|BOOLEAN|INTEGER|BIGINT|UUID)(\[\])*') THEN to_json(j)::VARCHAR
        ELSE error('A ' || typeof(j) || ' cannot stand in for a value. Cast the value to that type instead') END""",
}
MACROS = {
    "value_marker": """(state) AS '{"$unavailable":"' || state || '"}'""",
    "is_time": "(x) AS regexp_matches(typeof(x), '^(DATE|TIMESTAMP[A-Z_ ]*)$')",
    # DuckDB pastes an argument wherever its name stands, so without the lambda nested macros would multiply in size.
    **{name: f"(x) AS list_transform([x], lambda j: {body})[1]" for name, body in _OF_ONE_ARGUMENT.items()},
}


@dataclass(eq=False)
class Read:
    """One path, loaded for every row that reaches it. Counts are rows by state."""

    attempted: int = 0
    unknown: Counter[str] = field(default_factory=Counter)
    inexact: Counter[str] = field(default_factory=Counter)
    # Set once the query uses the value in a way that a marker inside it spoils.
    needed_whole: bool = False


@dataclass(frozen=True)
class Scalar:
    """An ordinary SQL value. Where `unknown` gives a state, `sql` gives NULL; None means that it never does."""

    sql: str
    unknown: str | None = None

    def packed(self) -> str:
        """Both parts as one column, for leaving a SELECT."""
        both = f"struct_pack(known := {self.sql}, state := {self.unknown or 'NULL::VARCHAR'})"
        return f"CASE WHEN ({self.sql}) IS NOT NULL OR {self.unknown or 'NULL'} IS NOT NULL THEN {both} END"

    @staticmethod
    def unpacked(sql: str) -> "Scalar":
        return Scalar(f"({sql}).known", f"({sql}).state")


@dataclass(frozen=True)
class Value:
    """A loaded value, in the form that `MACROS` take. The flags say if it can be a marker, and if it can hold one."""

    json: str
    may_be_unknown: bool = False
    may_be_inexact: bool = False
    reads: tuple[Read, ...] = ()

    def present(self) -> Scalar:
        """The JSON, for uses that the markers inside it do not spoil."""
        return guarded(self.json, [f"value_unknown({self.json})" if self.may_be_unknown else None])

    def whole(self) -> Scalar:
        """The JSON, where all of it is known."""
        for read in self.reads:
            read.needed_whole = True
        return guarded(self.json, [f"value_inexact({self.json})" if self.may_be_inexact else None])


type Term = Scalar | Value


def first_of(states: Iterable[str | None]) -> str | None:
    possible = list(dict.fromkeys(state for state in states if state))
    return f"coalesce({', '.join(possible)})" if len(possible) > 1 else next(iter(possible), None)


def guarded(sql: str, states: Iterable[str | None]) -> Scalar:
    """`sql`, unless one of the states applies."""
    state = first_of(states)
    return Scalar(f"CASE WHEN {state} IS NULL THEN {sql} END", state) if state else Scalar(sql)


def through(macro: str, operand: Scalar) -> Scalar:
    """A macro that gives NULL for NULL."""
    return replace(operand, sql=f"{macro}({operand.sql})")


def marked(json: Scalar, parts: Iterable[Value] = ()) -> Value:
    """A value from its JSON, which may have been taken from `parts`."""
    parts = list(parts)
    return Value(
        f"coalesce(value_marker({json.unknown}), {json.sql})" if json.unknown else json.sql,
        bool(json.unknown) or any(part.may_be_unknown for part in parts),
        bool(json.unknown) or any(part.may_be_inexact for part in parts),
        tuple(read for part in parts for read in part.reads),
    )


def as_value(term: Term) -> Value:
    return term if isinstance(term, Value) else marked(through("value_of", term))


def constant_value(node: exp.Expr) -> Value | None:
    """A literal, or an array of them, as a value."""
    text = _constant_json(node)
    if text is None:
        return None
    try:
        line = comparable_lines([parse_comparable(text)]).decode()
    except (ValueError, TypeError, ArithmeticError):
        raise QueryError("invalid_sql", f"{for_people(node)} is not a JSON value.", "Correct it.") from None
    return Value("NULL::VARCHAR" if line == "null" else f"json({text_literal(line)})::VARCHAR")


def _constant_json(node: exp.Expr) -> str | None:
    while isinstance(node, exp.Paren):
        node = node.this
    if is_json_cast(node) and node.this.is_string:
        return str(node.this.name)
    if node.is_string:
        return comparable_lines([node.name]).decode()
    if node.is_number:
        return str(node.to_py())
    if isinstance(node, exp.Boolean | exp.Null):
        return node.sql().lower()
    if isinstance(node, exp.Array):
        items = [_constant_json(item) for item in node.expressions]
        return None if None in items else f"[{','.join(map(str, items))}]"
    return None


def is_json_cast(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) and node.to.is_type("json", "jsonb")


def group_keys(term: Term) -> list[str]:
    """Unknowns form a group for each state, apart from NULL."""
    if isinstance(term, Value):
        term.whole()
        return [term.json]
    return [term.sql, term.unknown] if term.unknown else [term.sql]


def sort_key(term: Term) -> Scalar:
    return through("value_order", term.whole()) if isinstance(term, Value) else term
