"""What every query goes through, in order, before any evidence is read."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp

from everycall.catalog import Relation
from everycall.sql.dialect import parse
from everycall.sql.passes.check import check
from everycall.sql.passes.order_aliases import expand_order_aliases
from everycall.sql.passes.output_names import name_outputs
from everycall.sql.passes.parameters import fill_parameters
from everycall.sql.passes.pinned_dumps import pinned_dumps
from everycall.sql.passes.postgres_meanings import keep_postgres_meanings
from everycall.sql.passes.relations import resolve_tables


@dataclass
class Prepared:
    tree: exp.Expr
    relations: dict[str, Relation]
    dump_ids: set[str] | None
    aliases: set[str]


def prepare(sql: str, params: Mapping[str, object], internal: bool) -> Prepared:
    tree = parse(sql)
    check(tree)
    aliases = {alias.alias for alias in tree.find_all(exp.Alias)}
    name_outputs(tree)
    fill_parameters(tree, params)
    expand_order_aliases(tree)
    keep_postgres_meanings(tree)
    relations = resolve_tables(tree, internal)
    return Prepared(tree, relations, pinned_dumps(tree), aliases)
