"""Let an ORDER BY expression of a grouped query use an output alias that is also the name of a column."""

from sqlglot import exp


def expand_order_aliases(tree: exp.Expr) -> None:
    for select in list(tree.find_all(exp.Select)):
        order = select.args.get("order")
        if not order:
            continue
        totals = {
            output.alias: output.this
            for output in select.expressions
            if isinstance(output, exp.Alias) and output.find(exp.AggFunc) and not output.find(exp.Window, exp.Select)
        }
        # A column that the rows are grouped by is what PostgreSQL takes the name for.
        for key in select.args["group"].find_all(exp.Column) if select.args.get("group") else ():
            totals.pop(key.name, None)
        for column in list(order.find_all(exp.Column)):
            in_expression = column.parent not in order.expressions
            owner = column.find_ancestor(exp.AggFunc, exp.Filter, exp.WithinGroup, exp.Select)
            if column.name in totals and not column.table and in_expression and owner is select:
                column.replace(exp.paren(totals[column.name]))
