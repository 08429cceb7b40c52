"""Plan one SELECT: ordinary filters, then the values that filters need, then the values that the rest needs."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from everycall.sql.dialect import for_engine, quoted, raw, text_literal
from everycall.sql.outcome import refusal
from everycall.sql.passes.output_names import distinct_names
from everycall.sql.values import handles
from everycall.sql.values.aggregates import ordering
from everycall.sql.values.expressions import Expressions
from everycall.sql.values.filters import Filters
from everycall.sql.values.scope import Scope
from everycall.sql.values.shapes import Kind, Shape, free_columns, is_grouped, own, reduces
from everycall.sql.values.subscripts import load_paths, paths_in
from everycall.sql.values.terms import Value, first_of, group_keys

if TYPE_CHECKING:
    from everycall.sql.values.planner import Planner


class SelectPlan:
    def __init__(self, planner: "Planner", select: exp.Expr, parent: Scope | None, load: bool) -> None:
        self.planner = planner
        self.select = select
        self.load = load
        self.printed = select.meta.get("printed", False)
        self.scope = Scope(parent)
        self.expressions = Expressions(self.scope, lambda query: planner.nested(query, self.scope, load=True))
        self.filters = Filters(planner, self.expressions)
        # Whether an unknown in HAVING, or in the order before a LIMIT, may have cost a row.
        self.unsure = False

    def plan(self) -> Shape:
        select = self.select
        reducing = reduces(select)
        self.filters.apply(select)
        late = [output for output in select.expressions if self._examines_values(output)]
        if late and _can_wait(select) and not self.scope.parent:
            return self._plan_in_two(late)
        return self._finish(reducing)

    def _examines_values(self, output: exp.Expr) -> bool:
        in_subquery = any(map(self.planner.involves_values, output.find_all(exp.Select)))
        return in_subquery or (bool(paths_in(output, self.scope)) and not self._passes_through(output))

    def _passes_through(self, output: exp.Expr) -> bool:
        """Whether the output is a path and no more, so that its handle will do."""
        paths = paths_in(output, self.scope)
        return not self.load and len(paths) == 1 and paths[0].node is output.unalias()

    def _plan_in_two(self, late: list[exp.Expr]) -> Shape:
        staging = self.planner.staging
        alias = staging.name("rows")
        outputs = _split_off(self.select, late, alias)
        load, self.load, self.printed = self.load, False, False
        early = self._finish(reducing=True)
        numbered = f"SELECT *, rowid FROM {quoted(staging.keep(early.sql))}"
        self.planner.named[alias] = replace(early, sql=numbered, kinds={**early.kinds, "place": Kind.ORDINARY})
        order = exp.Order(expressions=[exp.Ordered(this=exp.column("place", alias))])
        rest = exp.Select(expressions=outputs, from_=exp.From(this=exp.table_(alias, quoted=True)), order=order)
        rest.meta.update(self.select.meta)
        return SelectPlan(self.planner, rest, None, load).plan()

    def _finish(self, reducing: bool) -> Shape:
        select, scope = self.select, self.scope
        distinct, group = select.args.get("distinct"), select.args.get("group")
        compares_rows = bool(distinct and not distinct.args.get("on")) or bool(group and group.args.get("all"))
        self.expressions.grouped = is_grouped(select)
        self.load |= self.expressions.grouped or compares_rows
        unloaded = {index for index, output in enumerate(select.expressions) if self._passes_through(output)}
        clauses = [
            select.args.get(name) for name in ("distinct", "group", "having", "qualify", "order", "limit", "offset")
        ]
        outputs = [output for index, output in enumerate(select.expressions) if index not in unloaded]
        load_paths([*outputs, *filter(None, clauses)], scope, self.planner.staging)

        names = distinct_names([output.alias_or_name for output in select.expressions])
        shape = Shape("", {}, monotone=not reducing and all(table.monotone for table in scope.tables))
        columns = []
        for index, (name, output) in enumerate(zip(names, select.expressions, strict=True)):
            sql, shape.kinds[name] = self._output(index, output, index in unloaded, compares_rows, shape)
            columns.append(raw(f"{sql} AS {quoted(name)}"))
        self._compile_clauses()
        select.set("expressions", columns)
        select.set("from_", exp.From(this=raw(scope.from_clause())))
        select.set("joins", None)
        select.set("where", exp.Where(this=raw(self.filters.where())))
        return replace(shape, sql=for_engine(select), doubt=self._doubt())

    def _output(self, index: int, output: exp.Expr, unloaded: bool, compared: bool, shape: Shape) -> tuple[str, Kind]:
        if unloaded:
            [path] = paths_in(output, self.scope)
            return handles.extended(for_engine(path.column), path.steps), Kind.VALUE
        term = self.expressions.term(output.unalias(), searching=self.printed and not self.load)
        if isinstance(term, Value):
            shape.loaded[index] = term
            return group_keys(term)[0] if compared else term.json, Kind.VALUE
        return (term.packed(), Kind.PACKED) if term.unknown else (term.sql, Kind.ORDINARY)

    def _compile_clauses(self) -> None:
        args, expressions = self.select.args, self.expressions
        on = args.get("distinct") and args["distinct"].args.get("on")
        for clause in filter(None, [args.get("group"), on]):
            if expressions.is_plain(clause):
                continue
            if clause.find(exp.Rollup, exp.Cube, exp.GroupingSets):
                raise refusal("ROLLUP, CUBE and GROUPING SETS cannot group by values", "Use UNION ALL of GROUP BYs.")
            keys = [key for each in clause.expressions for key in group_keys(expressions.term(each))]
            clause.set("expressions", [raw(key) for key in keys])
        for clause in filter(None, [args.get("having"), args.get("qualify")]):
            condition = expressions.condition(clause.this)
            clause.set("this", raw(condition.sql))
            self.unsure |= bool(condition.unknown)
        if order := args.get("order"):
            ordered, state = ordering(expressions, order.expressions)
            order.set("expressions", ordered)
            self.unsure |= bool(state and (on or args.get("limit") or args.get("offset")))
        for clause in filter(None, [args.get("limit"), args.get("offset")]):
            if not expressions.is_plain(clause):
                raise refusal("In a query over values, LIMIT and OFFSET must be constants", "Use a parameter.")

    def _doubt(self) -> str | None:
        tables = self.scope.tables
        doubts = [self.filters.doubt(), *(table.doubt for table in tables if not table.needs)]
        if self.unsure or any(table.doubt and table.needs for table in tables):
            doubts.append(text_literal(min(state for read in self.planner.staging.reads for state in read.inexact)))
        return first_of(doubts)


def _can_wait(select: exp.Expr) -> bool:
    """Whether outputs that examine values can be computed after the LIMIT, for the rows that it keeps."""
    one_row_each = not is_grouped(select) and not own(select, exp.Window, exp.Explode, exp.Unnest)
    return bool(select.args.get("limit")) and not select.args.get("distinct") and one_row_each


def _split_off(select: exp.Expr, late: list[exp.Expr], alias: str) -> list[exp.Expr]:
    """Leave in `select` what the `late` outputs need. Returns all the outputs, as read from `select` under `alias`."""
    early: list[exp.Expr] = []

    def carried(node: exp.Expr) -> exp.Expr:
        name = f"column {len(early)}"
        early.append(exp.alias_(node.copy(), name, quoted=True))
        return exp.column(name, alias, quoted=True)

    outputs = []
    shared: dict[tuple[str, str], exp.Expr] = {}
    for output in select.expressions:
        if any(output is each for each in late):
            for column in free_columns(output):
                key = column.table, column.name
                shared[key] = shared.get(key) or carried(column)
                column.replace(shared[key].copy())
            outputs.append(output)
        else:
            outputs.append(exp.alias_(carried(output.unalias()), output.alias_or_name, quoted=True))
    select.set("expressions", early)
    return outputs
