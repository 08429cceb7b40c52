"""Subqueries inside expressions. One that may have lost a row to an unknown cannot say that there is no such row."""

from typing import TYPE_CHECKING

from sqlglot import exp

from everycall.sql.outcome import refusal
from everycall.sql.values.shapes import Kind, Shape
from everycall.sql.values.terms import Scalar, Term, Value, as_value, first_of, guarded, marked

if TYPE_CHECKING:
    from everycall.sql.values.expressions import Expressions

QUANTIFIER_REMEDY = "Use IN or EXISTS, or compare with min() or max()."


def compile_subquery(expressions: "Expressions", node: exp.Expr) -> Term:
    if isinstance(node, exp.Exists):
        query = node.this.copy()
        if isinstance(query, exp.Select) and all(each.unalias().key == "column" for each in query.expressions):
            # `EXISTS (SELECT * ...)` has no use for the values.
            query.set("expressions", [exp.alias_(exp.true(), "found")] if _only_rows(query) else query.expressions)
        shape = expressions.subquery(query)
        return _found(f"EXISTS ({shape.sql})", shape)
    shape = expressions.subquery(node)
    term = shape.term(0, f"({shape.sql})")
    if isinstance(term, Value):
        return marked(Scalar(term.json, shape.doubt), [term])
    return guarded(term.sql, [shape.doubt, term.unknown]) if shape.doubt else term


def _only_rows(query: exp.Select) -> bool:
    return not any(query.args.get(clause) for clause in ("distinct", "group", "order"))


def membership(expressions: "Expressions", item: exp.Expr, query: exp.Expr) -> Scalar:
    shape = expressions.subquery(query)
    if len(shape.kinds) > 1 or isinstance(item, exp.Tuple):
        require_ordinary(expressions, item)
        return Scalar(f"({expressions.scalar(item).sql} IN {plain_subquery(expressions, query)})")
    wanted, member = expressions.term(item), shape.term(0)
    if isinstance(wanted, Value) or isinstance(member, Value):
        wanted, member = expressions.value(item).whole(), as_value(member).whole()
    sql = f"(({wanted.sql}) IN (SELECT {member.sql} FROM ({shape.sql})))"
    found = _found(sql, shape, member.unknown and f"(SELECT min({member.unknown}) FROM ({shape.sql}))")
    return guarded(found.sql, [wanted.unknown, found.unknown]) if wanted.unknown else found


def _found(sql: str, shape: Shape, unknown_member: str | None = None) -> Scalar:
    """A match stands whatever else is unknown, unless a missing row could have produced it."""
    unless_found = first_of([shape.doubt if shape.monotone else None, unknown_member])
    states = [None if shape.monotone else shape.doubt]
    return guarded(sql, [*states, unless_found and f"CASE WHEN ({sql}) IS NOT TRUE THEN {unless_found} END"])


def plain_subquery(expressions: "Expressions", query: exp.Expr) -> str:
    shape = expressions.subquery(query)
    if shape.doubt or set(shape.kinds.values()) != {Kind.ORDINARY}:
        raise refusal("A subquery under ANY, ALL, ARRAY or a row comparison involves values", QUANTIFIER_REMEDY)
    return f"({shape.sql})"


def require_ordinary(expressions: "Expressions", node: exp.Expr) -> None:
    if expressions.is_value(node):
        raise refusal("A value cannot be compared with ANY, ALL or a row in this way", QUANTIFIER_REMEDY)
