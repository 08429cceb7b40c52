"""Keep PostgreSQL's meaning where DuckDB reads the same words differently."""

from sqlglot import exp

from everycall.sql.dialect import call, function_name

# `//` divides whole numbers as PostgreSQL does and others as usual. DuckDB's own setting for
# this would also change the catalog's views.
MACROS = {
    "pg_divide": "(a INTERVAL, b) AS a / b, (a, b) AS a // b",
    "pg_cardinality": "(a) AS (json_array_length(to_json(a)) + len(json_keys(to_json(a))))::BIGINT",
}
RENAMED = {"cardinality": "pg_cardinality", "percentile_cont": "quantile_cont", "percentile_disc": "quantile_disc"}


def keep_postgres_meanings(tree: exp.Expr) -> None:
    for node in reversed(list(tree.walk())):
        if isinstance(node, exp.Div):
            node.replace(call("pg_divide", node.this, node.expression))
        elif isinstance(node, exp.DataType) and node.this is exp.DataType.Type.DECIMAL and not node.expressions:
            # DuckDB's bare NUMERIC would round to three places.
            node.set("this", exp.DataType.Type.DOUBLE)
        elif isinstance(node, exp.Like | exp.ILike) and _may_hold_escapes(node):
            escaped = exp.Escape(expression=exp.Literal.string("\\"))
            node.replace(escaped)
            escaped.set("this", node)
        elif isinstance(node, exp.TableAlias) and not node.columns and _is_function(node.parent):
            # In `FROM unnest(list) AS item`, the name is the column's too.
            node.set("columns", [node.this.copy()])
        elif (name := function_name(node)) in RENAMED:
            node.set("this", RENAMED[name])
        elif isinstance(node, exp.CurrentDate | exp.CurrentTimestamp):
            # DuckDB would take these words for an output of the same name.
            node.replace(call("today" if isinstance(node, exp.CurrentDate) else "now"))


def _is_function(source: exp.Expr | None) -> bool:
    if isinstance(source, exp.Table | exp.Lateral):
        source = source.this
    return isinstance(source, exp.Func)


def _may_hold_escapes(like: exp.Expr) -> bool:
    pattern = like.expression
    if isinstance(like.parent, exp.Escape) or isinstance(pattern, exp.Any | exp.All):
        return False
    return not pattern.is_string or "\\" in pattern.name
