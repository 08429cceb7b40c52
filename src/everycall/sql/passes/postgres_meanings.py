"""Keep PostgreSQL's meaning where DuckDB reads the same words differently."""

from sqlglot import exp

from everycall.sql.dialect import call, function_name

MACROS = {
    "pg_cardinality": "(a) AS (json_array_length(to_json(a)) + len(json_keys(to_json(a))))::BIGINT",
}
SAME_TYPE = ("avg", "max", "min", "sum")
RENAMED = {"cardinality": "pg_cardinality", "percentile_cont": "quantile_cont", "percentile_disc": "quantile_disc"}


def keep_postgres_meanings(tree: exp.Expr) -> None:
    for node in reversed(list(tree.walk())):
        if isinstance(node, exp.Div) and not _is_duration(node.this):
            # `//` divides whole numbers as PostgreSQL does, and other numbers as usual. DuckDB's own
            # setting for this would also change the catalog's views.
            node.replace(exp.IntDiv(this=node.this, expression=node.expression))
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


def _is_duration(node: exp.Expr) -> bool:
    if (
        isinstance(node, exp.Paren | exp.Neg | exp.Add | exp.Sub | exp.Mul | exp.Div)
        or function_name(node) in SAME_TYPE
    ):
        return any(map(_is_duration, node.iter_expressions()))
    instant = isinstance(node, exp.Column) and node.name.endswith("_at")
    return (
        instant or isinstance(node, exp.Interval) or node.is_type("interval") or function_name(node) in ("age", "now")
    )


def _is_function(source: exp.Expr | None) -> bool:
    if isinstance(source, exp.Table | exp.Lateral):
        source = source.this
    return isinstance(source, exp.Func)


def _may_hold_escapes(like: exp.Expr) -> bool:
    pattern = like.expression
    if isinstance(like.parent, exp.Escape) or isinstance(pattern, exp.Any | exp.All):
        return False
    return not pattern.is_string or "\\" in pattern.name
