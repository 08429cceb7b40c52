"""What an expression compiles to: SQL for its result, and SQL for why that result is unknown."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sqlglot import exp

from everycall.sql.dialect import for_people, text_literal
from everycall.sql.outcome import QueryError
from everycall.sql.values.paths import comparable_lines, parse_comparable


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
    """A loaded value, as `macros` describes it. The flags say if it can be a marker, and if it can hold one."""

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
