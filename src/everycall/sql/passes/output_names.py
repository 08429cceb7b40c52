"""Settle the names of outputs before later passes change their text, and the uses of those names in ORDER BY."""

from sqlglot import exp

from everycall.sql.dialect import for_people


def name_outputs(tree: exp.Expr) -> None:
    """An unnamed output is named after its text."""
    for select in list(tree.find_all(exp.Select)):
        select.set("expressions", [_named(output) for output in select.expressions])
        rename_repeats(select)


def rename_repeats(select: exp.Select) -> None:
    outputs = list(select.expressions)
    names = distinct_names([output.alias_or_name for output in outputs])
    for index, (name, output) in enumerate(zip(names, outputs, strict=True)):
        if name != output.alias_or_name and not output.is_star:
            outputs[index] = exp.Alias(this=output.unalias(), alias=exp.to_identifier(name, quoted=True))
    select.set("expressions", outputs)


def _named(output: exp.Expr) -> exp.Expr:
    if isinstance(output, exp.Alias | exp.Column | exp.Star):
        return output
    inner = output.unnest() if isinstance(output, exp.Paren) else output
    if isinstance(inner, exp.Cast):
        inner = inner.this
    name = inner.name if isinstance(inner, exp.Column | exp.Placeholder) else for_people(output)
    return exp.Alias(this=output, alias=exp.to_identifier(name, quoted=True))


def distinct_names(names: list[str]) -> list[str]:
    """A repeated name gets a number, so that a row as a dict loses no column."""
    distinct: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in distinct or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        distinct.append(candidate)
    return distinct


def expand_order_aliases(tree: exp.Expr) -> None:
    """Let an ORDER BY expression of a grouped query use an output alias that is also the name of a column."""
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
