"""Resolve every table name, and show the query only the columns that it may see."""

from itertools import count

from sqlglot import exp

from everycall.catalog import RELATIONS, Relation
from everycall.sql import suggestions
from everycall.sql.outcome import QueryError

NAMES = {name: relation for relation in RELATIONS.values() for name in (relation.name, *relation.aliases)}


def find_relation(name: str, internal: bool, others: list[str]) -> Relation:
    relation = NAMES.get(name)
    if relation is None:
        raise suggestions.unknown_table(name, others)
    if relation.internal and not internal:
        raise QueryError("access_denied", f"The table {name} is internal.", "Pass --internal to read it.")
    return relation


def resolve_tables(tree: exp.Expr, internal: bool) -> dict[str, Relation]:
    """Give each table its catalog name and each CTE a name of its own, so DuckDB has nothing left to guess."""
    numbers = count(1)
    renamed = {id(cte): f"{cte.alias} {next(numbers)}" for cte in tree.find_all(exp.CTE)}
    used = {}
    for table in tree.find_all(exp.Table):
        if not isinstance(table.this, exp.Identifier):
            continue
        visible = _visible_ctes(table)
        if table.name in visible:
            target = renamed[id(visible[table.name])]
        else:
            relation = find_relation(table.name, internal, list(visible))
            used[target := relation.name] = relation
        if not table.alias:
            table.set("alias", exp.TableAlias(this=table.this.copy()))
        table.set("this", exp.to_identifier(target, quoted=True))
    for cte in tree.find_all(exp.CTE):
        cte.args["alias"].set("this", exp.to_identifier(renamed[id(cte)], quoted=True))
    return used


def _visible_ctes(table: exp.Table) -> dict[str, exp.CTE]:
    visible: dict[str, exp.CTE] = {}
    child: exp.Expr = table
    while node := child.parent:
        ctes = []
        if isinstance(node, exp.With):
            ctes = node.expressions if node.recursive else node.expressions[: child.index]
        elif (clause := node.args.get("with_")) and clause is not child:
            ctes = clause.expressions
        for cte in ctes:
            visible.setdefault(cte.alias, cte)
        child = node
    return visible


def ordinary_columns(relation: Relation) -> list[str]:
    return [column.name for column in relation.columns if not column.hidden and not column.is_value]


def hide_columns(tree: exp.Expr, relations: dict[str, Relation]) -> None:
    """Read each relation through a list of its ordinary columns."""
    for table in list(tree.find_all(exp.Table)):
        if relation := relations.get(table.name):
            columns = [exp.column(name, quoted=True) for name in ordinary_columns(relation)]
            rows = exp.Select(expressions=columns, from_=exp.From(this=exp.Table(this=table.this)))
            kept = {key: table.args.get(key) for key in ("alias", "joins", "sample")}
            table.replace(exp.Subquery(this=rows, **kept))
