"""Find the rows for which the CASE expressions around a value let it be read."""

from sqlglot import exp

from everycall.sql.dialect import for_engine
from everycall.sql.values.scope import Scope
from everycall.sql.values.shapes import Kind, is_volatile

# What is inside one of these is evaluated for other rows than what is around it.
OTHER_ROWS = (exp.AggFunc, exp.Filter, exp.WithinGroup, exp.Window, exp.Query, exp.Lambda, exp.Explode, exp.Unnest)


def reached_when(column: exp.Column, scope: Scope) -> str:
    """SQL that holds for every row whose `column` may be evaluated. Only tests on its own row's plain columns count."""
    reached = "true"
    node: exp.Expr = column
    below = node
    while (parent := node.parent) and not isinstance(parent, OTHER_ROWS):
        if isinstance(parent, exp.Case) and node is not parent.this:
            reached = _through(parent, node, below, reached, column.table, scope)
        below, node = node, parent
    return reached


def _through(case: exp.Case, part: exp.Expr, below: exp.Expr, reached: str, alias: str, scope: Scope) -> str:
    """`part` is a branch or the default, and `below` a branch's test or result. It is a CASE too, to fail no sooner."""
    arms, otherwise = "", reached
    for branch in case.args["ifs"]:
        test = exp.paren(case.this).eq(exp.paren(branch.this)) if case.this else branch.this
        if (branch is part and below is branch.this) or not _is_plain(test, alias, scope):
            break
        arms += f" WHEN {for_engine(test)} THEN {reached if branch is part else 'false'}"
        if branch is part:
            otherwise = "false"
            break
    return f"CASE{arms} ELSE {otherwise} END" if arms else reached


def _is_plain(test: exp.Expr, alias: str, scope: Scope) -> bool:
    return not (test.find(*OTHER_ROWS) or is_volatile(test)) and all(
        column.table == alias and scope.kind_of(column) is Kind.ORDINARY and not _is_loaded(column, scope)
        for column in test.find_all(exp.Column)
    )


def _is_loaded(column: exp.Column, scope: Scope) -> bool:
    table = scope.table_of(column)
    return table is not None and column.name in table.loaded
