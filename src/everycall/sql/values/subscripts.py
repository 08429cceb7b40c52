"""Recognise a value column with a path into it, and load the paths that some clauses use."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sqlglot import exp

from everycall.sql.dialect import for_engine, for_people, function_name, quoted
from everycall.sql.outcome import refusal
from everycall.sql.values.paths import Step
from everycall.sql.values.scope import Scope
from everycall.sql.values.shapes import Kind, free_columns, is_volatile
from everycall.sql.values.staging import Staging
from everycall.sql.values.terms import Value, is_json_cast

QUESTIONS: dict[str | None, Step] = {
    "value_text": ("text",),
    "json_keys": ("keys",),
    "json_typeof": ("type",),
    "jsonb_typeof": ("type",),
    **dict.fromkeys(("length", "len", "cardinality", "json_array_length", "jsonb_array_length"), ("length",)),
}
# What is inside one of these is evaluated for other rows than what is around it.
OTHER_ROWS = (exp.AggFunc, exp.Filter, exp.WithinGroup, exp.Window, exp.Query, exp.Lambda, exp.Explode, exp.Unnest)


class Path(NamedTuple):
    node: exp.Expr
    column: exp.Column
    steps: tuple[Step, ...]

    def describe(self) -> str:
        text = self.column.name
        for step in self.steps:
            text = f"{step[0]}({text})" if isinstance(step, tuple) else f"{text}[{step!r}]"
        return text


def path_from(column: exp.Column) -> Path:
    """The longest path that starts at a value column."""
    node: exp.Expr = column
    steps: list[Step] = []
    while node.parent and (more := _steps(node.parent, node)) is not None:
        node = node.parent
        steps += more
    return Path(node, column, tuple(steps))


def _steps(parent: exp.Expr, operand: exp.Expr) -> list[Step] | None:
    if function_name(parent) in QUESTIONS and len(parent.expressions) == 1:
        return [QUESTIONS[function_name(parent)]]
    if operand is not parent.this:
        return None
    if isinstance(parent, exp.Paren) or is_json_cast(parent):
        return []
    if isinstance(parent, exp.ArraySize):
        return [("length",)]
    if isinstance(parent, exp.Bracket):
        return [_key(index) for index in parent.expressions]
    return None


def _key(index: exp.Expr) -> Step:
    literal = index.unnest() if isinstance(index, exp.Paren) else index
    if literal.is_string:
        return literal.name
    if literal.is_int:
        return int(str(literal.to_py()))
    raise refusal(
        f"The subscript [{for_people(index)}] of a value is not a constant",
        "Use a quoted key, a whole number or a parameter.",
    )


def paths_in(node: exp.Expr, scope: Scope) -> list[Path]:
    """The paths in `node`, subqueries included, that start at a table of this very scope."""
    local = {table.alias for table in scope.tables}
    return [path_from(each) for each in free_columns(node) if each.table in local and scope.kind_of(each) is Kind.VALUE]


def _by_rows(paths: list[Path], scope: Scope) -> dict[str, list[Path]]:
    """The paths, by the condition on the rows that need them. Equal paths stay together, as GROUP BY requires."""
    conditions: dict[tuple[Step, ...], set[str]] = defaultdict(set)
    for path in paths:
        conditions[path.steps].add(_reached_when(path.column, scope))
    grouped = defaultdict(list)
    for path in paths:
        each = conditions[path.steps]
        grouped["true" if "true" in each else " OR ".join(sorted(each))].append(path)
    return grouped


def load_paths(clauses: Iterable[exp.Expr], scope: Scope, staging: Staging) -> None:
    """Load every path of the clauses, and put a column that names the loaded value in its place."""
    found: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for clause in clauses:
        for path in paths_in(clause, scope):
            found[path.column.table, path.column.name].append(path)
    if found and any(table.unrepeatable for table in scope.tables):
        raise refusal(
            "A value is examined beside a correlated subquery in FROM that has a LIMIT, an aggregate or a window",
            "Select the value in a CTE first, and examine it outside.",
        )
    if found and scope.from_is_correlated():
        raise refusal(
            "A subquery that examines values uses an outer column in its FROM clause",
            "Move that condition to the subquery's WHERE.",
        )
    tables = {table.alias: table for table in scope.tables}
    loads = {(*key, only): same for key, paths in found.items() for only, same in _by_rows(paths, scope).items()}
    probes = {(alias, column, only): scope.probe(tables[alias], column, only) for alias, column, only in loads}
    for (alias, column, only), paths in loads.items():
        table = tables[alias]
        steps = list(dict.fromkeys(path.steps for path in paths))
        described = {path.steps: path.describe() for path in paths}
        # DuckDB's names ignore case, and keys do not.
        names = [staging.name(described[each]) for each in steps]
        loaded, reads = staging.load(probes[alias, column, only], dict(zip(names, steps, strict=True)))
        table.attach(loaded, column)
        for name, read in zip(names, reads, strict=True):
            json = f"{quoted(loaded)}.{quoted(name)}"
            table.loaded[name] = Value(json, bool(read.unknown), bool(read.inexact), (read,))
        for path in paths:
            path.node.replace(exp.column(names[steps.index(path.steps)], alias, quoted=True))


def _reached_when(column: exp.Column, scope: Scope) -> str:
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
        column.table == alias and scope.is_ordinary(column) for column in test.find_all(exp.Column)
    )
