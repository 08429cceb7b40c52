"""UNION, INTERSECT and EXCEPT over queries that may hold values."""

from collections.abc import Callable

from sqlglot import exp

from everycall.sql.dialect import quoted
from everycall.sql.outcome import QueryError, refusal
from everycall.sql.values.shapes import Kind, Shape
from everycall.sql.values.terms import Scalar, Value, as_value, first_of, marked


def combine(node: exp.SetOperation, plan: Callable[[exp.Expr, bool], Shape], load: bool) -> Shape:
    compares = bool(node.args.get("distinct")) or not isinstance(node, exp.Union)
    sides = [plan(side, load or compares) for side in (node.this, node.expression)]
    left, right = sides
    operator = node.key.upper() + ("" if node.args.get("distinct") else " ALL")
    if len(left.kinds) != len(right.kinds):
        raise QueryError("invalid_sql", f"The sides of {operator} differ in their number of columns.", "Match them.")
    kinds = [
        next(kind for kind in (Kind.VALUE, Kind.PACKED, Kind.ORDINARY) if kind in pair)
        for pair in zip(left.kinds.values(), right.kinds.values(), strict=True)
    ]
    texts, parts = zip(*(_converted(side, kinds) for side in sides), strict=True)
    loaded = {
        position: marked(Scalar(""), [part[position] for part in parts if position in part])
        for position, kind in enumerate(kinds)
        if kind is Kind.VALUE and (load or compares)
    }
    inexact = [value.whole().unknown for value in loaded.values()] if compares else []
    subtracts_doubt = isinstance(node, exp.Except) and right.doubt
    if not isinstance(node, exp.Union) and (any(inexact) or Kind.PACKED in kinds or subtracts_doubt):
        raise refusal(
            f"{operator} met an unavailable value, so it cannot tell which rows match",
            "Use IN or EXISTS, which treat such rows as unknown.",
        )
    return Shape(
        f"({texts[0]}) {operator} ({texts[1]})",
        dict(zip(left.kinds, kinds, strict=True)),
        first_of([left.doubt, right.doubt]),
        left.monotone and right.monotone,
        loaded,
    )


def _converted(side: Shape, kinds: list[Kind]) -> tuple[str, dict[int, Value]]:
    """The side's SQL with each column of the wanted kind, and its loaded values."""
    outputs = []
    loaded = dict(side.loaded)
    for position, ((name, kind), wanted) in enumerate(zip(side.kinds.items(), kinds, strict=True)):
        sql = quoted(name)
        if kind is not wanted and wanted is Kind.VALUE:
            loaded[position] = as_value(side.term(position))
            sql = loaded[position].json
        elif kind is not wanted:
            sql = Scalar(sql).packed()
        outputs.append(f"{sql} AS {quoted(name)}")
    return f"SELECT {', '.join(outputs)} FROM ({side.sql})", loaded
