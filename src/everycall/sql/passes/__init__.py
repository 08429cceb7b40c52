"""What every query goes through, in order, before any evidence is read."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp

from everycall.catalog import Relation
from everycall.sql.dialect import parse
from everycall.sql.passes.check import check
from everycall.sql.passes.json_arrows import arrows_to_subscripts
from everycall.sql.passes.order_aliases import expand_order_aliases
from everycall.sql.passes.output_names import name_outputs
from everycall.sql.passes.parameters import fill_parameters
from everycall.sql.passes.pinned_dumps import pinned_dumps
from everycall.sql.passes.postgres_meanings import keep_postgres_meanings
from everycall.sql.passes.push_filters import push_filters
from everycall.sql.passes.qualify_columns import qualify_columns, stars, value_names
from everycall.sql.passes.relations import hide_columns, resolve_tables


@dataclass
class Prepared:
    tree: exp.Expr
    relations: dict[str, Relation]
    dump_ids: set[str] | None
    aliases: set[str]
    has_values: bool


def prepare(sql: str, params: Mapping[str, object], internal: bool) -> Prepared:
    tree = parse(sql)
    check(tree)
    aliases = {alias.alias for alias in tree.find_all(exp.Alias)}
    name_outputs(tree)
    fill_parameters(tree, params)
    expand_order_aliases(tree)
    keep_postgres_meanings(tree)
    relations = resolve_tables(tree, internal)
    return Prepared(tree, relations, pinned_dumps(tree), aliases, _has_values(tree, relations))


def shape_columns(prepared: Prepared) -> None:
    """The rest of the passes, which may find a column missing."""
    if not prepared.has_values:
        hide_columns(prepared.tree, prepared.relations)
        return
    arrows_to_subscripts(prepared.tree)
    prepared.tree = qualify_columns(prepared.tree, prepared.relations)
    push_filters(prepared.tree)


def _has_values(tree: exp.Expr, relations: dict[str, Relation]) -> bool:
    values = value_names(relations)
    unnamed = bool(stars(tree)) or any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
    return bool(values) and (unnamed or any(name.name in values for name in tree.find_all(exp.Identifier)))
