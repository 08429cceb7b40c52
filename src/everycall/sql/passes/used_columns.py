"""Narrow each relation to the columns that a query names, so that the source computes no others."""

from sqlglot import exp

from everycall.catalog import Relation
from everycall.sql.dialect import function_name


def stars(tree: exp.Expr) -> list[exp.Expr]:
    return [star for star in tree.find_all(exp.Star) if function_name(star.parent) != "count"]


def names_an_output(column: exp.Column) -> bool:
    """Whether it is a key of ORDER BY that is the name of one of its query's outputs."""
    order = column.parent.parent if isinstance(column.parent, exp.Ordered) else None
    select = order.parent if isinstance(order, exp.Order) else None
    aliases = select.expressions if isinstance(select, exp.Select) else ()
    return not column.table and any(isinstance(each, exp.Alias) and each.alias == column.name for each in aliases)


def value_names(relations: dict[str, Relation]) -> set[str]:
    return {column.name for relation in relations.values() for column in relation.columns if column.is_value}


def narrowed(tree: exp.Expr, relations: dict[str, Relation]) -> dict[str, Relation]:
    tables = [table for table in tree.find_all(exp.Table) if table.name in relations]
    whole_rows = {table.alias for table in tables} & {
        column.name for column in tree.find_all(exp.Column) if not names_an_output(column)
    }
    natural = any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
    if stars(tree) or natural or whole_rows or any(table.alias_column_names for table in tables):
        return relations
    names = {identifier.name.lower() for identifier in tree.find_all(exp.Identifier)}
    return {name: _with_only(relation, names) for name, relation in relations.items()}


def _with_only(relation: Relation, names: set[str]) -> Relation:
    used = [column for column in relation.columns if column.name in names and not column.hidden] or [
        relation.columns[0]
    ]
    needed = {name for column in used for name in (column.name, column.state_column, column.cid_column)}
    return relation._replace(columns=tuple(column for column in relation.columns if column.name in needed))
