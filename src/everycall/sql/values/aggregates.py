"""Aggregates and window functions. They pass over unknowns, and are unknown when nothing else is left."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlglot import exp

from everycall.sql.dialect import call, for_engine, function_name, raw
from everycall.sql.values.shapes import call_of
from everycall.sql.values.terms import (
    Scalar,
    Term,
    Value,
    as_value,
    first_of,
    group_keys,
    guarded,
    marked,
    sort_key,
)

if TYPE_CHECKING:
    from everycall.sql.values.expressions import Expressions

# These return one row's first argument as it is.
PICKS = {"any_value", "first", "last", "first_value", "last_value", "nth_value", "lag", "lead"}
PICKS_BY_KEY = {"arg_max", "arg_min", "max_by", "min_by"}
COUNTS = {"count", "approx_count_distinct"}
ARGUMENT_MACROS = {
    **dict.fromkeys(("bool_and", "bool_or", "count_if"), "value_as_boolean"),
    **dict.fromkeys(("string_agg", "histogram", "entropy"), "value_as_text"),
}


def ordering(expressions: "Expressions", keys: Iterable[exp.Expr]) -> tuple[list[exp.Expr], str | None]:
    """ORDER BY keys that put unknowns last in either direction, and the state of a row whose place is unknown."""
    compiled: list[exp.Expr] = []
    states = []
    for ordered in keys:
        key = sort_key(expressions.term(ordered.this))
        if key.unknown:
            compiled.append(raw(f"{key.unknown} IS NOT NULL"))
        compiled.append(ordered.copy())
        # Where a constant stands alone, DuckDB reads it as a position or refuses it.
        compiled[-1].set(
            "this", raw(f"coalesce({key.sql}, NULL)" if not ordered.this.find(exp.Column, exp.Func) else key.sql)
        )
        states.append(key.unknown)
    return compiled, first_of(states)


class Call:
    """A call's parts, and a way to run other calls over the same rows."""

    def __init__(self, expressions: "Expressions", node: exp.Expr) -> None:
        self._frame = node.copy()
        inner = call_of(self._frame)
        self.name = function_name(inner) or "string_agg"
        self.arguments: list[exp.Expr] = list(inner.iter_expressions())
        self.distinct = False
        # The state of the current row's own place in a window.
        self.place: str | None = None
        self._order: list[exp.Expr] = []
        for index, argument in enumerate(self.arguments):
            self.arguments[index] = self._unwrap(expressions, argument)
        self._compile_frame(expressions)

    def _unwrap(self, expressions: "Expressions", argument: exp.Expr) -> exp.Expr:
        if isinstance(argument, exp.Order):
            self._order, _ = ordering(expressions, argument.expressions)
            argument = argument.this
        if isinstance(argument, exp.Distinct):
            self.distinct = True
            argument, *others = argument.expressions
            self.arguments += others
        return argument

    def _compile_frame(self, expressions: "Expressions") -> None:
        node = self._frame
        while node is not call_of(node):
            if isinstance(node, exp.Filter):
                node.expression.set("this", raw(expressions.condition(node.expression.this).sql))
            elif isinstance(node, exp.WithinGroup):
                self._within_group(expressions, node)
            elif isinstance(node, exp.Window):
                terms = [expressions.term(key) for key in node.args.get("partition_by") or []]
                node.set("partition_by", [raw(key) for term in terms for key in group_keys(term)])
                self.place = first_of(sort_key(term).unknown for term in terms)
                if order := node.args.get("order"):
                    keys, state = ordering(expressions, order.expressions)
                    order.set("expressions", keys)
                    self.place = first_of([self.place, state])
            node = node.this

    def _within_group(self, expressions: "Expressions", node: exp.Expr) -> None:
        """`f(p) WITHIN GROUP (ORDER BY x)` is `f(x, p)`, and DuckDB reads a negative p as from the top."""
        ordered = node.expression.expressions[0]
        if self.name == "string_agg":
            self._order, _ = ordering(expressions, node.expression.expressions)
        else:
            fractions = [-each for each in self.arguments] if ordered.args.get("desc") else self.arguments
            self.arguments = [ordered.this, *fractions]

    def over_rows(self, name: str, *arguments: str, as_written: bool = False) -> str:
        """`as_written` adds the call's own DISTINCT and ORDER BY."""
        text = ", ".join(arguments)
        if as_written:
            order = f" ORDER BY {', '.join(map(for_engine, self._order))}" if self._order else ""
            text = f"{'DISTINCT ' * self.distinct}{text}{order}"
        node: exp.Expr = call(name, raw(text))
        wrappers = []
        wrapper = self._frame
        while wrapper is not call_of(wrapper):
            wrappers.append(wrapper)
            wrapper = wrapper.this
        for wrapper in reversed(wrappers):
            if not isinstance(wrapper, exp.WithinGroup):
                outer = wrapper.copy()
                outer.set("this", node)
                node = outer
        return for_engine(node)

    def unless_nothing_known(self, sql: str, state: str | None) -> Scalar:
        return Scalar(sql, state and f"CASE WHEN {sql} IS NULL THEN {self.over_rows('min', state)} END")


def aggregate(expressions: "Expressions", node: exp.Expr) -> Term:
    called = Call(expressions, node)
    result = _result(expressions, called)
    if not called.place:
        return result
    if isinstance(result, Value):
        return marked(Scalar(result.json, called.place), [result])
    return guarded(result.sql, [called.place, result.unknown])


def _result(expressions: "Expressions", called: Call) -> Term:
    name = called.name
    first = expressions.term(called.arguments[0]) if called.arguments else Scalar("")
    if name in PICKS or name in PICKS_BY_KEY:
        return _pick(expressions, called, first)
    if name in ("array_agg", "list") and (isinstance(first, Value) or first.unknown):
        return _collect(called, as_value(first))
    if isinstance(first, Value):
        if name in COUNTS:
            counted = first.whole() if called.distinct or name != "count" else first.present()
            return Scalar(called.over_rows(name, counted.sql, as_written=True))
        if name in ("min", "max", "mode", "sum"):
            whole = first.whole()
            return marked(called.unless_nothing_known(_summary(called, whole.sql), whole.unknown))
    arguments = [expressions.scalar(each, ARGUMENT_MACROS.get(name, "value_as_double")) for each in called.arguments]
    sql = called.over_rows(name, *(argument.sql for argument in arguments), as_written=True)
    return called.unless_nothing_known(sql, None if name in COUNTS else first_of(each.unknown for each in arguments))


def _summary(called: Call, json: str) -> str:
    if called.name == "mode":
        return called.over_rows("mode", json)
    if called.name != "sum":
        return called.over_rows(f"arg_{called.name}", json, f"value_order({json})")
    # Whole numbers add up exactly, however large.
    integer = f"CASE WHEN regexp_full_match({json}, '-?[0-9]{{1,30}}') THEN ({json})::HUGEINT END"
    exact = called.over_rows("sum", integer, as_written=True)
    rounded = called.over_rows("sum", f"value_as_double({json})", as_written=True)
    all_whole = f"{called.over_rows('count', integer)} = {called.over_rows('count', json)}"
    return f"CASE WHEN {all_whole} THEN ({exact})::VARCHAR ELSE value_of_double({rounded}) END"


def _collect(called: Call, item: Value) -> Value:
    """A list with its unknowns marked in place."""
    if called.distinct:
        item.whole()
    items = called.over_rows("list", f"coalesce({item.json}, 'null')", as_written=True)
    return Value(f"('[' || array_to_string({items}, ',') || ']')", False, item.may_be_inexact, item.reads)


def _pick(expressions: "Expressions", called: Call, first: Term) -> Term:
    others = called.arguments[1:]
    keys = [sort_key(expressions.term(each)) for each in others]
    arguments = [key.sql for key in keys]
    has_default = called.name in ("lag", "lead") and len(others) == 2
    picked: Term
    if isinstance(first, Value):
        defaults = [expressions.value(others[1])] if has_default else []
        arguments[1:] = [default.json for default in defaults] or arguments[1:]
        picked = marked(
            Scalar(called.over_rows(called.name, first.json, *arguments, as_written=True)), [first, *defaults]
        )
    elif first.unknown:
        arguments[1:] = [keys[1].packed()] if has_default else arguments[1:]
        picked = Scalar.unpacked(called.over_rows(called.name, first.packed(), *arguments, as_written=True))
    else:
        picked = Scalar(called.over_rows(called.name, first.sql, *arguments, as_written=True))
    if not (state := first_of(key.unknown for key in keys)):
        return picked
    sql = picked.json if isinstance(picked, Value) else picked.sql
    unplaced = called.unless_nothing_known(sql, state) if called.name in PICKS_BY_KEY else guarded(sql, [state])
    if isinstance(picked, Value):
        return marked(unplaced, [picked])
    return Scalar(unplaced.sql, first_of([picked.unknown, unplaced.unknown]))
