"""Read PostgreSQL's `value -> key` as a subscript, and `value ->> key` as that subscript's text."""

from sqlglot import exp


def arrows_to_subscripts(tree: exp.Expr) -> None:
    for arrow in reversed(list(tree.find_all(exp.JSONExtract, exp.JSONExtractScalar))):
        if not arrow.this.find(exp.Column):
            continue
        key = arrow.expression
        if isinstance(key, exp.JSONPath):
            key = exp.convert(key.expressions[-1].this)
        part: exp.Expr = exp.Bracket(this=arrow.this, expressions=[key])
        arrow.replace(exp.cast(part, "text", copy=False) if isinstance(arrow, exp.JSONExtractScalar) else part)
