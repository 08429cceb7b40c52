"""Find the only dumps whose events a query can see, so that the others stay unread."""

from sqlglot import exp

from everycall.sql.dialect import conjuncts


def pinned_dumps(tree: exp.Expr) -> set[str] | None:
    pinned: set[str] = set()
    for table in tree.find_all(exp.Table):
        if table.name == "tape_events":
            ids = _pinned_for(table)
            if ids is None:
                return None
            pinned |= ids
    return pinned or None


def _pinned_for(table: exp.Table) -> set[str] | None:
    select = table.parent_select
    if not select or not select.args.get("where") or table.alias_column_names:
        return None
    joins = select.args.get("joins") or []
    # Without its qualifier the column could be another table's, unless an inner join makes the two equal.
    qualifiers = {table.alias} if any(join.side for join in joins) else {table.alias, ""}
    for condition in conjuncts(select.args["where"].this):
        if isinstance(condition, exp.EQ | exp.In) and isinstance(column := condition.this, exp.Column):
            ids = [condition.expression] if isinstance(condition, exp.EQ) else condition.expressions
            if column.name == "dump_id" and column.table in qualifiers and ids and all(each.is_string for each in ids):
                return {each.name for each in ids}
    return None
