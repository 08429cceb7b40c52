"""Split a SELECT with a LIMIT in two, so that outputs which examine values see only the rows that are kept."""

from sqlglot import exp

from everycall.sql.values.shapes import free_columns, is_grouped, own


def can_wait(select: exp.Expr) -> bool:
    one_row_each = not is_grouped(select) and not own(select, exp.Window, exp.Explode, exp.Unnest)
    return bool(select.args.get("limit")) and not select.args.get("distinct") and one_row_each


def split_off(select: exp.Expr, late: list[exp.Expr], alias: str) -> list[exp.Expr]:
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
