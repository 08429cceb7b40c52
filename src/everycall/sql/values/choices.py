"""CASE, COALESCE and NULLIF: the result is unknown if a test on the way to it is."""

from typing import TYPE_CHECKING

from sqlglot import exp

from everycall.sql.dialect import function_name
from everycall.sql.values.terms import Scalar, Term, guarded, is_json_cast, marked

if TYPE_CHECKING:
    from everycall.sql.values.expressions import Expressions


def choose(expressions: "Expressions", node: exp.Expr, searching: bool) -> Term:
    test_nodes, result_nodes = _branches(node.copy())
    if not any(expressions.is_value(each) or is_json_cast(each) for each in result_nodes):
        tests = [expressions.condition(test) for test in test_nodes]
        return _case(tests, [expressions.scalar(result, searching=searching) for result in result_nodes])
    values = [expressions.value(result) for result in result_nodes]
    if isinstance(node, exp.Coalesce):
        # A marker is not NULL, so it is chosen like any other value.
        return marked(Scalar(f"coalesce({', '.join(value.json for value in values)})"), values)
    tests = [expressions.condition(test) for test in test_nodes]
    return marked(_case(tests, [Scalar(value.json) for value in values]), values)


def _branches(node: exp.Expr) -> tuple[list[exp.Expr], list[exp.Expr]]:
    """The tests, and their results followed by the default."""
    if isinstance(node, exp.Case):
        tests = [branch.this for branch in node.args["ifs"]]
        if node.this:
            tests = [exp.paren(node.this).eq(test) for test in tests]
        return tests, [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default") or exp.null()]
    operands = [node.this, *node.expressions] if isinstance(node, exp.Coalesce) else node.expressions
    if function_name(node) == "nullif":
        return [exp.paren(operands[0]).eq(operands[-1])], [exp.null(), operands[0]]
    return [exp.paren(operand).is_(exp.null()).not_() for operand in operands], [*operands, exp.null()]


def _case(tests: list[Scalar], results: list[Scalar]) -> Scalar:
    *chosen, default = results
    branches = list(zip(tests, chosen, strict=True))
    sql = f"CASE {' '.join(f'WHEN {test.sql} THEN {result.sql}' for test, result in branches)} ELSE {default.sql} END"
    if not any(each.unknown for each in (*tests, *results)):
        return Scalar(sql)
    state = "".join(
        f" WHEN {test.unknown} IS NOT NULL THEN {test.unknown}" * bool(test.unknown)
        + f" WHEN {test.sql} THEN {result.unknown or 'NULL'}"
        for test, result in branches
    )
    return guarded(sql, [f"CASE{state} ELSE {default.unknown or 'NULL'} END"])
