"""Rename a table that has the name of one in an enclosing SELECT, so that a condition can be moved between the two."""

from sqlglot import exp

from everycall.sql.values.shapes import source_nodes


def unshadow_aliases(tree: exp.Expr) -> None:
    for number, select in enumerate(reversed(list(tree.find_all(exp.Select)))):
        taken = set()
        outer = select.parent_select
        while outer:
            taken |= {source.alias for source in source_nodes(outer)}
            outer = outer.parent_select
        for source in source_nodes(select):
            if source.alias and source.alias in taken:
                _rename(source, select, f"{source.alias} #{number}")


def _rename(source: exp.Expr, select: exp.Select, name: str) -> None:
    inside = {id(column) for column in source.find_all(exp.Column)}
    for column in select.find_all(exp.Column):
        if column.table == source.alias and id(column) not in inside:
            column.set("table", exp.to_identifier(name, quoted=True))
    holder = source if source.args.get("alias") else source.this
    holder.args["alias"].set("this", exp.to_identifier(name, quoted=True))
