"""FROM and WHERE of one SELECT. The ordinary conditions are settled first, and narrow what the others must load."""

from typing import TYPE_CHECKING

from sqlglot import exp

from everycall.sql.dialect import conjuncts
from everycall.sql.outcome import refusal
from everycall.sql.values.expressions import Expressions
from everycall.sql.values.scope import Condition, Table, conjunction
from everycall.sql.values.shapes import free_columns, is_volatile
from everycall.sql.values.subscripts import load_paths
from everycall.sql.values.terms import first_of

if TYPE_CHECKING:
    from everycall.sql.values.planner import Planner

OUTER_JOIN_REMEDY = "Move the test on the value to WHERE, use EXISTS, or keep to rows whose state is 'available'."


class Filters:
    def __init__(self, planner: "Planner", expressions: Expressions) -> None:
        self._planner = planner
        self._expressions = expressions
        self._scope = expressions.scope
        self._unrepeatable: list[Condition] = []

    def apply(self, select: exp.Expr) -> None:
        scope = self._scope
        waiting = self._join(select)
        where = conjuncts(select.args["where"].this) if select.args.get("where") else []
        scope.filters += [self._compile(each) for each in where if self._ordinary(each)]
        where = [each for each in where if not self._ordinary(each)]
        # An inner join's condition is as good as a filter, unless a later join can keep what it rejected.
        if not any(table.join in ("RIGHT JOIN", "FULL JOIN") for table in scope.tables):
            where += [each for table, each in waiting if table.join == "JOIN"]
            waiting = [(table, each) for table, each in waiting if table.join != "JOIN"]
        if scope.only_inner_joins():
            for table in scope.tables:
                scope.filters += table.on
                table.on = []
        self._finish_outer_joins(waiting)
        for node, condition in zip(where, self._load_and_compile(where), strict=True):
            (scope.filters if _is_repeatable(node) else self._unrepeatable).append(condition)

    def where(self) -> str:
        return conjunction([*self._scope.filters, *self._unrepeatable])

    def doubt(self) -> str | None:
        """SQL for the state of an unknown that kept out a row which nothing else would have."""
        conditions = [*self._scope.filters, *self._unrepeatable]
        state = first_of(each.unknown for each in conditions)
        possible = " AND ".join(f"(({each.sql}) OR {each.unknown or 'NULL'} IS NOT NULL)" for each in conditions)
        return state and f"(SELECT min({state}) FROM {self._scope.from_clause()} WHERE {possible})"

    def _join(self, select: exp.Expr) -> list[tuple[Table, exp.Expr]]:
        """Add the tables with their ordinary conditions. Returns the conditions that need values."""
        scope = self._scope
        if source := select.args.get("from_"):
            scope.tables.append(self._planner.table(source.this, scope))
        waiting: list[tuple[Table, exp.Expr]] = []
        after_comma = False
        for join in select.args.get("joins") or []:
            keeps_right = join.side in ("RIGHT", "FULL")
            unusual = join.method or join.args.get("using") or join.kind not in ("", "INNER", "CROSS", "OUTER")
            if unusual or (keeps_right and after_comma):
                raise refusal("A query over values cannot have this kind of join", "Use JOIN ... ON, or EXISTS.")
            after_comma |= not join.kind and not join.args.get("on")
            if any(table.join != "JOIN" for table, _ in waiting) and free_columns(join.this):
                raise refusal("LATERAL cannot follow an outer join on values", "Put that join in a CTE.")
            table = self._planner.table(join.this, scope)
            table.join = f"{join.side} JOIN".strip()
            table.optional = join.side in ("LEFT", "FULL")
            for earlier in scope.tables:
                earlier.optional |= keeps_right
            scope.tables.append(table)
            for condition in conjuncts(join.args.get("on")):
                if self._ordinary(condition):
                    table.on.append(self._compile(condition))
                else:
                    waiting.append((table, condition))
        if any(table.optional and table.doubt for table in scope.tables):
            raise refusal("An outer join reads rows that an unavailable value has thinned out", OUTER_JOIN_REMEDY)
        return waiting

    def _finish_outer_joins(self, waiting: list[tuple[Table, exp.Expr]]) -> None:
        nodes = [node for _, node in waiting]
        if any(is_volatile(node) or any(map(free_columns, node.find_all(exp.Select))) for node in nodes):
            raise refusal("An outer join's condition mixes values with random() or a subquery", OUTER_JOIN_REMEDY)
        self._scope.joins_pending = True
        conditions = self._load_and_compile(nodes)
        self._scope.joins_pending = False
        for (table, _), condition in zip(waiting, conditions, strict=True):
            if condition.unknown:
                message = "An outer join's condition met an unavailable value, so it cannot tell which rows match"
                raise refusal(message, OUTER_JOIN_REMEDY)
            table.on.append(condition)

    def _load_and_compile(self, nodes: list[exp.Expr]) -> list[Condition]:
        # A condition may be one bare path, which needs a parent to be replaced in.
        holders = [exp.Where(this=node.copy()) for node in nodes]
        load_paths(holders, self._scope, self._planner.staging)
        return [self._compile(holder.this) for holder in holders]

    def _compile(self, node: exp.Expr) -> Condition:
        compiled = self._expressions.condition(node)
        return Condition(compiled.sql, compiled.unknown, {column.table for column in free_columns(node)})

    def _ordinary(self, condition: exp.Expr) -> bool:
        plain = all(map(self._expressions.is_plain, free_columns(condition)))
        in_subquery = any(map(self._planner.involves_values, condition.find_all(exp.Select)))
        return plain and not in_subquery and _is_repeatable(condition)


def _is_repeatable(condition: exp.Expr) -> bool:
    """Whether the condition picks the same rows each time. An uncorrelated subquery is run once, ahead."""
    ties = any(free_columns(query) and query.find(exp.Limit, exp.Window) for query in condition.find_all(exp.Select))
    return not ties and not is_volatile(condition)
