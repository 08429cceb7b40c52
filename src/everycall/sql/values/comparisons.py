"""Comparisons with a value on either side, and subqueries inside expressions.

Values of different kinds are unequal, and have no order. A subquery that may have lost a row to an unknown cannot say
that there is no such row.
"""

from typing import TYPE_CHECKING

from sqlglot import exp

from everycall.sql.dialect import for_engine, function_name
from everycall.sql.outcome import refusal
from everycall.sql.values.shapes import Kind, Shape
from everycall.sql.values.terms import Scalar, Term, Value, as_value, constant_value, first_of, guarded, marked

if TYPE_CHECKING:
    from everycall.sql.values.expressions import Expressions


EQUALITIES: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}
OPERATORS: dict[type[exp.Expr], str] = {**EQUALITIES, exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
LIST_TESTS = ("list_contains", "array_contains", "array_has")
QUANTIFIER_REMEDY = "Use IN or EXISTS, or compare with min() or max()."


def compare(expressions: "Expressions", node: exp.Expr) -> Scalar | None:
    """None if `node` is no comparison, or an ordinary one."""
    if isinstance(node, exp.Is):
        return _is(expressions, node)
    if isinstance(node, exp.In):
        return _in(expressions, node)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        operand = exp.paren(node.this)
        return expressions.condition(exp.and_(operand >= node.args["low"], operand <= node.args["high"]))
    if function_name(node) in LIST_TESTS and len(node.expressions) == 2:
        return _member(expressions, node.expressions[1], node.expressions[0])
    if type(node) not in OPERATORS:
        return None
    if isinstance(node.expression, exp.Any | exp.All):
        return _quantified(expressions, node)
    if expressions.is_value(node.this) or expressions.is_value(node.expression):
        return _binary(expressions, node)
    return None


def _is(expressions: "Expressions", node: exp.Is) -> Scalar:
    term = expressions.term(node.this)
    if isinstance(term, Value):
        term = term.present() if isinstance(node.expression, exp.Null) else expressions.condition(node.this)
    return guarded(
        f"(({term.sql}) IS{' NOT' * bool(node.args.get('negate'))} {for_engine(node.expression)})", [term.unknown]
    )


def _binary(expressions: "Expressions", node: exp.Expr) -> Scalar:
    operator = OPERATORS[type(node)]
    sides = [node.this, node.expression]
    left, right = (expressions.value(side).whole() for side in sides)
    state = first_of([left.unknown, right.unknown])
    if type(node) in EQUALITIES:
        sql = f"({left.sql} {operator} {right.sql})"
    elif any(side.is_number and abs(float(str(side.to_py()))) < 2**53 for side in sides):
        sql = f"(value_number({left.sql}) {operator} value_number({right.sql}))"
    else:
        comparable = f"value_rank({left.sql}) = value_rank({right.sql}) AND value_rank({left.sql}) <= 3"
        sql = f"CASE WHEN {comparable} THEN value_order({left.sql}) {operator} value_order({right.sql}) END"
    for index, side in enumerate(sides):
        if isinstance(ordinary := expressions.term(side), Scalar) and not constant_value(side):
            # A captured time is text. DuckDB settles this CASE while it plans, so an equality still joins by hash.
            times = [f"value_time({left.sql})", f"value_time({right.sql})"]
            times[index] = f"TRY_CAST(({ordinary.sql})::VARCHAR AS TIMESTAMPTZ)"
            sql = f"CASE WHEN is_time({ordinary.sql}) THEN {times[0]} {operator} {times[1]} ELSE {sql} END"
            state = first_of([ordinary.unknown, (right, left)[index].unknown])
    return guarded(sql, [state]) if "DISTINCT" in operator else Scalar(sql, state)


def _in(expressions: "Expressions", node: exp.In) -> Scalar | None:
    if query := node.args.get("query"):
        return membership(expressions, node.this, query)
    if not node.expressions:
        return None
    constants = [constant.json for item in node.expressions if (constant := constant_value(item))]
    if len(constants) < len(node.expressions):
        return expressions.condition(exp.or_(*(exp.paren(node.this).eq(item) for item in node.expressions)))
    if not expressions.is_value(node.this):
        return None
    operand = expressions.value(node.this).whole()
    return Scalar(f"({operand.sql} IN ({', '.join(constants)}))", operand.unknown)


def _quantified(expressions: "Expressions", node: exp.Expr) -> Scalar | None:
    """`= ANY` is IN, and `<> ALL` is NOT IN."""
    any_equal = isinstance(node, exp.EQ) and isinstance(node.expression, exp.Any)
    if not any_equal and not (isinstance(node, exp.NEQ) and isinstance(node.expression, exp.All)):
        require_ordinary(expressions, node.this)
        return None
    collection = node.expression.this.unnest()
    if isinstance(collection, exp.Query):
        found: Scalar | None = membership(expressions, node.this, collection)
    else:
        found = _member(expressions, node.this, collection)
    return found and (found if any_equal else Scalar(f"(NOT {found.sql})", found.unknown))


def _member(expressions: "Expressions", item: exp.Expr, collection: exp.Expr) -> Scalar | None:
    if not expressions.is_value(item) and not expressions.is_value(collection):
        return None
    wanted, items = expressions.value(item).whole(), expressions.value(collection).whole()
    sql = f"list_contains(json_extract({items.sql}, '$[*]')::VARCHAR[], {wanted.sql})"
    return Scalar(sql, first_of([wanted.unknown, items.unknown]))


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
