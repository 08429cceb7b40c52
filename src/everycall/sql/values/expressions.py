"""Compile the expressions of one SELECT, once its paths are loaded, so that an unknown never passes for NULL."""

import re
from collections.abc import Callable

from sqlglot import exp

from everycall.sql import functions
from everycall.sql.dialect import TEMPLATE, for_engine, function_name, raw
from everycall.sql.outcome import QueryError, refusal
from everycall.sql.values import aggregates, comparisons
from everycall.sql.values.scope import Scope
from everycall.sql.values.shapes import Shape, call_of
from everycall.sql.values.subscripts import QUESTIONS
from everycall.sql.values.terms import (
    Scalar,
    Term,
    Value,
    as_value,
    constant_value,
    first_of,
    guarded,
    is_json_cast,
    marked,
    through,
)

ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Pow, exp.Interval)
SEARCHES = (exp.Like, exp.ILike, exp.SimilarTo, exp.RegexpLike, exp.RegexpILike)
CONTAINERS = (exp.Tuple, exp.Array, exp.Lambda, exp.Any, exp.All, exp.Explode, exp.Unnest, exp.PropertyEQ)
SPACED_JSON = re.compile(r'": |", ["\d]|^\[.*, .*\]$')
LONGEST_EXPRESSION = 500_000
BUILDERS = ("array_slice", "list_extract", "list_slice", "list_value", "row", "struct_pack", "to_json", "unnest")


class Expressions:
    """With `searching`, a string's remaining text will do even if a part of it was redacted or cut."""

    def __init__(self, scope: Scope, plan: Callable[[exp.Expr], Shape]) -> None:
        self.scope = scope
        # In a grouped SELECT, an output must compile exactly as it did in GROUP BY.
        self.grouped = False
        self._plan = plan
        self._planned: dict[str, Shape] = {}
        self._compiled: dict[tuple[str, bool, bool], Term] = {}

    def subquery(self, query: exp.Expr) -> Shape:
        """Planning loads values and counts them, so a subquery that is compiled twice is planned once."""
        text = for_engine(query)
        if text not in self._planned:
            self._planned[text] = self._plan(query.copy())
        return self._planned[text]

    def term(self, node: exp.Expr, searching: bool = False) -> Term:
        text = for_engine(node)
        if self.is_plain(node):
            return Scalar(text)
        key = text, searching, self.grouped
        if key not in self._compiled:
            term = self._compiled[key] = self._compile(node, searching)
            if len(term.json if isinstance(term, Value) else term.sql) > LONGEST_EXPRESSION:
                raise refusal("An expression over values is too large or too deeply nested", "Split it with CTEs.")
        return self._compiled[key]

    def _compile(self, node: exp.Expr, searching: bool) -> Term:
        match node:
            case exp.Column():
                table = self.scope.table_of(node)
                return (table and table.loaded.get(node.name)) or Scalar.unpacked(for_engine(node))
            case exp.Paren() if TEMPLATE not in node.meta:
                inner = self.term(node.this, searching)
                return inner if isinstance(inner, Value) else Scalar(f"({inner.sql})", inner.unknown)
            case exp.And() | exp.Or():
                return self._logic(node)
            case exp.Case() | exp.Coalesce():
                return _choose(self, node, searching)
            case exp.Subquery() | exp.Exists():
                return comparisons.compile_subquery(self, node)
            case exp.Cast():
                return self._cast(node, searching)
            case exp.Bracket() if self.is_value(node.this):
                raise _computed_value_refusal()
            case exp.Escape():
                like = self._rebuilt(node.this, True)
                return guarded(f"{like.sql} ESCAPE {self.scalar(node.expression).sql}", [like.unknown])
        if call_of(node) is not node or isinstance(node, exp.AggFunc):
            return aggregates.aggregate(self, node)
        if function_name(node) in ("nullif", "ifnull"):
            return _choose(self, node, searching)
        if compared := comparisons.compare(self, node):
            return compared
        rebuilt = self._rebuilt(node, searching)
        return guarded(rebuilt.sql, [rebuilt.unknown])

    def scalar(self, node: exp.Expr, macro: str = "value_as_text", searching: bool = False) -> Scalar:
        """An ordinary SQL value. `macro` makes one of a value."""
        term = self.term(node, searching and not self.grouped)
        return through(macro, term.present() if searching else term.whole()) if isinstance(term, Value) else term

    def condition(self, node: exp.Expr) -> Scalar:
        return self.scalar(node, "value_as_boolean")

    def value(self, node: exp.Expr) -> Value:
        return constant_value(node) or as_value(self.term(node))

    def is_value(self, node: exp.Expr) -> bool:
        return isinstance(self.term(node), Value)

    def is_plain(self, node: exp.Expr) -> bool:
        return not node.find(exp.Query) and all(map(self.scope.is_ordinary, node.find_all(exp.Column)))

    def _logic(self, node: exp.Expr) -> Scalar:
        """As with NULL, one false operand settles an AND, and one true operand an OR."""
        operands = [self.condition(operand) for operand in node.flatten(unnest=False)]
        sql = "(" + f" {node.key.upper()} ".join(f"({operand.sql})" for operand in operands) + ")"
        state = first_of(operand.unknown for operand in operands)
        return Scalar(sql, state and f"CASE WHEN {sql} IS NULL THEN {state} END")

    def _cast(self, node: exp.Cast, searching: bool) -> Term:
        if is_json_cast(node) and self.is_value(node.this):
            return self.term(node.this)
        operand = self.scalar(node.this, searching=searching and node.to.is_type(*exp.DataType.TEXT_TYPES))
        if node.to.is_type(*exp.DataType.NESTED_TYPES) and self.is_value(node.this):
            operand = through("json", operand)
        cast = node.copy()
        cast.set("this", raw(operand.sql))
        return Scalar(for_engine(cast), operand.unknown)

    def _rebuilt(self, node: exp.Expr, searching: bool) -> Scalar:
        """The same operator or call on compiled operands. The caller guards it with the state."""
        name = function_name(node)
        is_search = isinstance(node, SEARCHES) or name in functions.SEARCHES
        searching = is_search or (searching and (isinstance(node, exp.DPipe) or name in functions.TEXT_EDITS))
        texts = [each.name for each in node.iter_expressions() if each.is_string]
        seeks_spaces = (is_search or isinstance(node, exp.Predicate)) and any(map(SPACED_JSON.search, texts))
        numeric = isinstance(node, ARITHMETIC) or name in functions.MATHEMATICS
        macro = "value_as_boolean" if isinstance(node, exp.Not) else "value_as_operand" if numeric else "value_as_text"
        rebuilt = node.copy()
        states = []
        for child in list(rebuilt.iter_expressions()):
            if self.is_plain(child):
                continue
            if isinstance(child, exp.Query) and isinstance(node, CONTAINERS):
                child.replace(raw(comparisons.plain_subquery(self, child)))
                continue
            operand = self.scalar(child, macro, searching)
            self._check_operand(node, child, operand)
            child.replace(raw(self._unless_json(child, operand.sql) if seeks_spaces else operand.sql))
            states.append(operand.unknown)
        return Scalar(for_engine(rebuilt), first_of(states))

    def _unless_json(self, node: exp.Expr, text: str) -> str:
        """PostgreSQL writes a list or an object with spaces, so a test that expects them would silently fail."""
        inner = node.unnest()
        term = self.term(inner.this if isinstance(inner, exp.Cast) else inner)
        return f"(value_unless_json({term.present().sql}) || {text})" if isinstance(term, Value) else text

    def _check_operand(self, node: exp.Expr, child: exp.Expr, operand: Scalar) -> None:
        name = function_name(node)
        if isinstance(node, exp.Dot | exp.ArrayContainsAll) and self.is_value(child):
            raise refusal("This operator does not work on a value", "Use subscripts, as in args['user'][0] = 1.")
        if name in QUESTIONS and self.is_value(child):
            raise _computed_value_refusal()
        if (isinstance(node, CONTAINERS) or name in BUILDERS) and (operand.unknown or self.is_value(child)):
            raise refusal(
                "A value that may be unknown cannot be put in a row, an array or a lambda, or be unnested",
                "Use it on its own; or cast it, as in args['tags']::text[], and filter out the unavailable ones.",
            )


def _computed_value_refusal() -> QueryError:
    return refusal(
        "A computed value cannot be looked into in the SELECT that computes it",
        "Move the subscript or function inside, or name the value in a CTE first.",
    )


def _choose(expressions: Expressions, node: exp.Expr, searching: bool) -> Term:
    """CASE, COALESCE and NULLIF: the result is unknown if a test on the way to it is."""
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
