"""Name each unnamed output after its text, before later passes change that text."""

from sqlglot import exp

from everycall.sql.dialect import for_people


def name_outputs(tree: exp.Expr) -> None:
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
