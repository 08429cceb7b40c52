"""Expand every `*` and give every column its table, so that value columns can be followed through a query."""

from sqlglot import exp
from sqlglot.optimizer.qualify import qualify

from everycall.catalog import Relation
from everycall.sql.dialect import QueryDialect, call, function_name
from everycall.sql.outcome import QueryError
from everycall.sql.passes.output_names import rename_repeats
from everycall.sql.passes.relations import stars, value_names
from everycall.sql.values.shapes import source_nodes

PARKED = "parked keys"


def qualify_columns(tree: exp.Expr, relations: dict[str, Relation]) -> exp.Expr:
    """Afterwards the keys of ORDER BY and DISTINCT ON are whole expressions, never names or positions of outputs."""
    for node in reversed(list(tree.find_all(exp.SetOperation, exp.Subquery))):
        wrapped = _with_own_select(node)
        tree = wrapped if node is tree else tree
    for select in list(tree.find_all(exp.Select)):
        _inline_windows(select)
        _park_keys(select)
    schema: dict[str, object] = {
        name: {column.name: "unknown" for column in relation.columns if not column.hidden}
        for name, relation in relations.items()
    }
    # sqlglot expands a `*` only over distinct names, and expanding one `*` over a join can make repeats for the next.
    for _ in range(len(stars(tree)) - 1):
        tree = qualify(
            tree, dialect=QueryDialect, schema=schema, quote_identifiers=False, validate_qualify_columns=False
        )
        for select in list(tree.find_all(exp.Select)):
            rename_repeats(select)
        if not stars(tree):
            break
    tree = qualify(tree, dialect=QueryDialect, schema=schema, quote_identifiers=False)
    for select in reversed(list(tree.find_all(exp.Select))):
        _restore_keys(select)
    _check_resolved(tree, relations)
    return tree


def _with_own_select(node: exp.Expr) -> exp.Expr:
    """Move the ORDER BY and LIMIT of a union, or of a query in parentheses, to a SELECT around it."""
    clauses = {name: clause.pop() for name in ("order", "limit", "offset") if (clause := node.args.get(name))}
    if not clauses:
        return node
    select = exp.Select(expressions=[exp.Star()], **clauses)
    node.replace(select)
    select.set("from_", exp.From(this=exp.Subquery(this=node, alias=exp.TableAlias(this=exp.to_identifier("united")))))
    return select


def _inline_windows(select: exp.Select) -> None:
    named = {window.name: window for window in select.args.get("windows") or []}
    for window in list(select.find_all(exp.Window)):
        while (base := named.get(window.alias)) and base is not window and window.parent_select is select:
            inherited = base.copy().args
            window.set("alias", inherited.get("alias") if base.alias != window.alias else None)
            for part in ("partition_by", "order", "spec"):
                window.set(part, window.args.get(part) or inherited.get(part))
    select.set("windows", None)


def _keys(select: exp.Select) -> list[exp.Expr]:
    order, distinct = select.args.get("order"), select.args.get("distinct")
    on = distinct.args.get("on") if distinct else None
    return [*(each.this for each in (order.expressions if order else [])), *(on.expressions if on else [])]


def _park_keys(select: exp.Select) -> None:
    """sqlglot would turn keys into outputs' names, which need not be distinct. In WHERE it resolves them instead."""
    parked = []
    for key in _keys(select):
        if key.is_int:
            key.replace(exp.Var(this=key.name))
        elif isinstance(key, exp.Column) and not key.table and key.name in select.named_selects:
            key.replace(exp.Var(this=f"output {key.name}"))
        else:
            key.replace(exp.Var(this=PARKED))
            parked.append(key)
    if parked:
        where = select.args.get("where")
        select.set("where", exp.Where(this=call(PARKED, where.this if where else exp.true(), *parked)))


def _restore_keys(select: exp.Select) -> None:
    parked = []
    if (where := select.args.get("where")) and function_name(where.this) == PARKED:
        condition, *parked = where.this.expressions
        where.set("this", condition)
    for key in _keys(select):
        if key.name == PARKED:
            key.replace(parked.pop(0))
            continue
        position = int(key.name) if key.name.isdecimal() else select.named_selects.index(key.name[7:]) + 1
        if not 1 <= position <= len(select.expressions):
            raise QueryError("invalid_sql", f"There is no output number {position}.", "Outputs count from 1.")
        key.replace(select.expressions[position - 1].unalias().copy())


def _check_resolved(tree: exp.Expr, relations: dict[str, Relation]) -> None:
    values = value_names(relations)
    loose = [column for column in tree.find_all(exp.Column) if not column.table and column.name in values]
    if unclear := [*stars(tree), *tree.find_all(exp.TableColumn), *loose]:
        raise QueryError(
            "unsupported",
            f"In a query over values, it is unclear which columns {unclear[0].name} stands for.",
            "Name each column with its table.",
        )


def unshadow_aliases(tree: exp.Expr) -> None:
    """Rename a table that has the name of one in an enclosing SELECT, so that a condition can move between the two."""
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
