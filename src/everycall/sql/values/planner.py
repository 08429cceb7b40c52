"""Plan a query from the inside out, loading values as it goes, and resolve what each FROM clause reads."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from everycall.catalog import Relation
from everycall.sql.dialect import for_engine, quoted
from everycall.sql.outcome import QueryError, refusal
from everycall.sql.passes.relations import value_names
from everycall.sql.values import handles
from everycall.sql.values.scope import Scope, Table
from everycall.sql.values.select import SelectPlan
from everycall.sql.values.shapes import Kind, Shape, free_columns, is_volatile, reduces
from everycall.sql.values.staging import Staging
from everycall.sql.values.terms import Scalar, Value, as_value, first_of, marked


class Planner:
    def __init__(self, relations: dict[str, Relation], staging: Staging) -> None:
        self.staging = staging
        self.named = {name: _relation_shape(relation) for name, relation in relations.items()}
        self._relations = relations
        self._value_names = value_names(relations)
        self._ctes: dict[str, exp.CTE] = {}

    def query(self, node: exp.Expr, parent: Scope | None = None, load: bool = False) -> Shape:
        """`parent` is the scope that the query is correlated with. With `load`, its value columns hold JSON."""
        if clause := node.args.get("with_"):
            self._ctes.update({cte.alias: cte for cte in clause.pop().expressions})
        if isinstance(node, exp.Subquery):
            return self.query(node.this, parent, load)
        if isinstance(node, exp.SetOperation):
            return _combine(node, lambda side, load: self.query(side, parent, load), load)
        return SelectPlan(self, node, parent, load).plan()

    def nested(self, node: exp.Expr, scope: Scope | None, load: bool = False) -> Shape:
        """A query inside another. Probes run it more than once, so one whose rows could differ is run ahead."""
        if free_columns(node):
            return self.query(node, scope, load)
        unrepeatable = reduces(node) or is_volatile(node)
        shape = self.query(node, None, load)
        return replace(shape, sql=f"SELECT * FROM {quoted(self.staging.keep(shape.sql))}") if unrepeatable else shape

    def involves_values(self, node: exp.Expr) -> bool:
        """By name, so it may say yes of a query that only has a column called `args`."""
        ctes = [self._ctes[table.name] for table in node.find_all(exp.Table) if table.name in self._ctes]
        if any(column.name in self._value_names for column in node.find_all(exp.Column)):
            return True
        return any(self.involves_values(cte) for cte in ctes if cte is not node)

    def table(self, node: exp.Expr, scope: Scope) -> Table:
        if node.args.get("joins") or node.args.get("sample") or isinstance(node.this, exp.Table):
            raise refusal(
                "A query over values cannot have TABLESAMPLE or a join in parentheses",
                "Write that part as a CTE; for a sample, use ORDER BY random() LIMIT n.",
            )
        needs = {column.table for column in free_columns(node)}
        unrepeatable = False
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            shape = self._named(node.name)
        elif isinstance(node.this, exp.Query):
            unrepeatable = bool(needs) and (reduces(node) or is_volatile(node))
            shape = self.nested(node.this, scope)
        else:
            return self._generated(node, scope, needs)
        renamed = [*node.alias_column_names, *list(shape.kinds)[len(node.alias_column_names) :]]
        alias = node.alias_or_name
        sql = f"{'LATERAL ' * bool(needs)}({shape.sql}) AS {quoted(alias)}({', '.join(map(quoted, renamed))})"
        kinds = dict(zip(renamed, shape.kinds.values(), strict=False))
        return Table(
            alias, sql, kinds, needs=needs, unrepeatable=unrepeatable, doubt=shape.doubt, monotone=shape.monotone
        )

    def _generated(self, node: exp.Expr, scope: Scope, needs: set[str]) -> Table:
        """VALUES, unnest or generate_series."""
        if node.find(exp.Select) or any(scope.kind_of(column) is not Kind.ORDINARY for column in free_columns(node)):
            raise refusal(
                "In a query over values, a function in FROM cannot take a value or a subquery",
                "Unnest in the select list of a CTE, as in unnest(args['tags']::text[]).",
            )
        return Table(node.alias_or_name, for_engine(node), {}, needs=needs, unrepeatable=is_volatile(node))

    def _named(self, name: str) -> Shape:
        """A CTE is planned when first read, so one that is never read loads nothing."""
        if name not in self.named:
            cte = self._ctes[name]
            if free_columns(cte):
                raise refusal("In a query over values, a CTE cannot use an outer column", "Write it as a subquery.")
            recursive = any(table.name == name for table in cte.find_all(exp.Table))
            shape = self._recursive(cte) if recursive else self.nested(cte.this.copy(), None)
            names = [*cte.alias_column_names, *list(shape.kinds)[len(cte.alias_column_names) :]]
            self.named[name] = replace(shape, kinds=dict(zip(names, shape.kinds.values(), strict=False)))
        return self.named[name]

    def _recursive(self, cte: exp.CTE) -> Shape:
        if self.involves_values(cte):
            raise refusal("A recursive CTE cannot involve values", "Recurse over ids, and join the values afterwards.")
        cte = cte.copy()
        for table in list(cte.find_all(exp.Table)):
            if table.name != cte.alias and (table.name in self._ctes or table.name in self._relations):
                table.replace(exp.Var(this=self.table(table, Scope(None)).sql))
        kept = self.staging.keep(f"WITH RECURSIVE {for_engine(cte)} SELECT * FROM {quoted(cte.alias)}")
        return Shape(f"SELECT * FROM {quoted(kept)}", dict.fromkeys(cte.this.named_selects, Kind.ORDINARY))


def _relation_shape(relation: Relation) -> Shape:
    visible = [column for column in relation.columns if not column.hidden]
    outputs = [handles.of_column(column) if column.is_value else quoted(column.name) for column in visible]
    kinds = {column.name: Kind.VALUE if column.is_value else Kind.ORDINARY for column in visible}
    return Shape(f"SELECT {', '.join(outputs)} FROM {quoted(relation.name)}", kinds)


def _combine(node: exp.SetOperation, plan: Callable[[exp.Expr, bool], Shape], load: bool) -> Shape:
    """UNION, INTERSECT or EXCEPT."""
    compares = bool(node.args.get("distinct")) or not isinstance(node, exp.Union)
    sides = [plan(side, load or compares) for side in (node.this, node.expression)]
    left, right = sides
    operator = node.key.upper() + ("" if node.args.get("distinct") else " ALL")
    if len(left.kinds) != len(right.kinds):
        raise QueryError("invalid_sql", f"The sides of {operator} differ in their number of columns.", "Match them.")
    kinds = [
        next(kind for kind in (Kind.VALUE, Kind.PACKED, Kind.ORDINARY) if kind in pair)
        for pair in zip(left.kinds.values(), right.kinds.values(), strict=True)
    ]
    texts, parts = zip(*(_converted(side, kinds) for side in sides), strict=True)
    loaded = {
        position: marked(Scalar(""), [part[position] for part in parts if position in part])
        for position, kind in enumerate(kinds)
        if kind is Kind.VALUE and (load or compares)
    }
    inexact = [value.whole().unknown for value in loaded.values()] if compares else []
    subtracts_doubt = isinstance(node, exp.Except) and right.doubt
    if not isinstance(node, exp.Union) and (any(inexact) or Kind.PACKED in kinds or subtracts_doubt):
        raise refusal(
            f"{operator} met an unavailable value, so it cannot tell which rows match",
            "Use IN or EXISTS, which treat such rows as unknown.",
        )
    return Shape(
        f"({texts[0]}) {operator} ({texts[1]})",
        dict(zip(left.kinds, kinds, strict=True)),
        first_of([left.doubt, right.doubt]),
        left.monotone and right.monotone,
        loaded,
    )


def _converted(side: Shape, kinds: list[Kind]) -> tuple[str, dict[int, Value]]:
    """The side's SQL with each column of the wanted kind, and its loaded values."""
    outputs = []
    loaded = dict(side.loaded)
    for position, ((name, kind), wanted) in enumerate(zip(side.kinds.items(), kinds, strict=True)):
        sql = quoted(name)
        if kind is not wanted and wanted is Kind.VALUE:
            loaded[position] = as_value(side.term(position))
            sql = loaded[position].json
        elif kind is not wanted:
            sql = Scalar(sql).packed()
        outputs.append(f"{sql} AS {quoted(name)}")
    return f"SELECT {', '.join(outputs)} FROM ({side.sql})", loaded
