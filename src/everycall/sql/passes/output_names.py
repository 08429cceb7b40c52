"""Name each unnamed output after its text, before later passes change that text."""

from sqlglot import exp

from everycall.sql.dialect import for_people


def name_outputs(tree: exp.Expr) -> None:
    for select in list(tree.find_all(exp.Select)):
        select.set("expressions", [_named(output) for output in select.expressions])


def _named(output: exp.Expr) -> exp.Expr:
    if isinstance(output, exp.Alias | exp.Column | exp.Star):
        return output
    inner = output.unnest() if isinstance(output, exp.Paren) else output
    if isinstance(inner, exp.Cast):
        inner = inner.this
    name = inner.name if isinstance(inner, exp.Column | exp.Placeholder) else for_people(output)
    return exp.Alias(this=output, alias=exp.to_identifier(name, quoted=True))
