"""Comparisons with a value on either side. Values of different kinds are unequal, and have no order."""

from typing import TYPE_CHECKING

from sqlglot import exp

from everycall.sql.dialect import for_engine, function_name
from everycall.sql.values import subqueries
from everycall.sql.values.terms import Scalar, Value, constant_value, first_of, guarded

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
        return subqueries.membership(expressions, node.this, query)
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
        subqueries.require_ordinary(expressions, node.this)
        return None
    collection = node.expression.this.unnest()
    if isinstance(collection, exp.Query):
        found: Scalar | None = subqueries.membership(expressions, node.this, collection)
    else:
        found = _member(expressions, node.this, collection)
    return found and (found if any_equal else Scalar(f"(NOT {found.sql})", found.unknown))


def _member(expressions: "Expressions", item: exp.Expr, collection: exp.Expr) -> Scalar | None:
    if not expressions.is_value(item) and not expressions.is_value(collection):
        return None
    wanted, items = expressions.value(item).whole(), expressions.value(collection).whole()
    sql = f"list_contains(json_extract({items.sql}, '$[*]')::VARCHAR[], {wanted.sql})"
    return Scalar(sql, first_of([wanted.unknown, items.unknown]))
