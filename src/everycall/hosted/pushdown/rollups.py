"""Which facts an aggregate query cannot tell apart, so that ClickHouse may send one row for all of them.

Facts are grouped by every field that the query looks at one by one. Of each other field it then needs only the sum,
the extremes or the merged histogram.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlglot import exp

from everycall.catalog import Relation
from everycall.evidence.facts import Fact
from everycall.hosted.pushdown.filters import Filter, field_of, is_plain
from everycall.hosted.warehouse import is_optional
from everycall.sql.dialect import function_name
from everycall.sql.functions import VOLATILE
from everycall.sql.passes.relations import names_an_output, stars
from everycall.store.reading.columnar import column_types

SUM, EXTREMES, HISTOGRAM = "sum", "extremes", "histogram"
_TERMS = re.compile(r"\w+( [-+] \w+)+")
_COARSE_UNITS = ("minute", "hour", "day", "week", "month", "quarter", "year")
# Grouping by a field that is nearly unique would cost memory and save nothing.
# A value's state is as fine as its cid and its time, which say whether it is withheld.
_FINE = ("run_id", "request_id", "_at", "_ns", "_cid", "_state", "call", "model_request", "number", "_tokens")


class Rollup(NamedTuple):
    keys: set[str]
    by_minute: set[str]  # instants that are only seen truncated
    samples: set[str]  # fields that are only filtered on, so that any one that passed stands for the rest
    measures: dict[str, str]
    counted: bool  # whether the number of facts matters


def rollup_of(place: exp.Table, relation: Relation, table: type[Fact], filters: list[Filter]) -> Rollup | None:
    select = place.parent.parent if isinstance(place.parent, exp.From) else None
    if not isinstance(select, exp.Select) or not is_plain(place) or "ORDER BY" in relation.rest:
        return None
    nodes = [node for key, part in select.args.items() if key != "with_" for node in _walk(part)]
    calls = [node for node in nodes if _is_aggregate(node)]
    if (
        not (calls or select.args.get("group"))
        or any(select.args.get(clause) for clause in ("joins", "laterals", "sample"))
        or any(isinstance(node, exp.Query | exp.Rand) or function_name(node) in VOLATILE for node in nodes)
        or stars(select)
    ):
        return None
    types = column_types(table)
    seen: set[str] = set()
    by_minute: set[str] = set()
    samples: set[str] = set()
    roles: dict[str, set[str]] = defaultdict(set)
    exact = {id(column) for each in filters if len(each.fields) == 1 for column in each.condition.find_all(exp.Column)}
    for column in (node for node in nodes if isinstance(node, exp.Column)):
        name = column.name.lower()
        if names_an_output(column):
            continue
        if name == place.alias.lower() or column.table not in ("", place.alias):
            return None
        if not any(each.name == name for each in relation.columns):
            continue
        field = field_of(relation, table, name)
        if field and id(column) in exact:
            samples.add(field.name)
        elif field and field.type == "TIMESTAMPTZ" and _is_truncated(column):
            by_minute.add(field.name)
        elif measured := _measured(column, relation, table):
            for each in measured[1]:
                roles[each].add(measured[0])
        elif relation.column(name).is_value:
            return None
        else:
            seen.add(name)
    keys = _fields_behind(relation, seen, types)
    # A field that has two parts to play is kept as it is, unless one of them does for both.
    keys.update(name for name, kinds in roles.items() if len(kinds) > 1)
    keys.update(name for name, kinds in roles.items() if EXTREMES not in kinds and name in samples | by_minute)
    if any(name.endswith(_FINE) or types[name] not in ("VARCHAR", "BIGINT", "BOOLEAN") for name in keys):
        return None
    measures = {name: kinds.pop() for name, kinds in roles.items() if name not in keys}
    counted = any(
        function_name(call) not in ("min", "max") and not _sums_measures(call, measures, relation, table)
        for call in calls
    )
    return Rollup(
        keys,
        by_minute - keys,
        (samples | by_minute) - keys - set(measures),
        measures,
        counted or EXTREMES in measures.values(),
    )


def _walk(part: object) -> list[exp.Expr]:
    parts = part if isinstance(part, list) else [part]
    return [node for each in parts if isinstance(each, exp.Expr) for node in each.walk()]


def _is_aggregate(node: exp.Expr) -> bool:
    """Over a group's rows, not as a window function."""
    if not isinstance(node, exp.AggFunc):
        return False
    while node.arg_key == "this" and isinstance(node.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        node = node.parent
    return not (node.arg_key == "this" and isinstance(node.parent, exp.Window))


def _is_truncated(column: exp.Column) -> bool:
    parent = column.parent
    if isinstance(parent, exp.Cast):
        return parent.to.is_type("date")
    if parent is None or function_name(parent) != "date_trunc" or len(parent.expressions) != 2:
        return False
    return bool(parent.expressions[0].is_string and parent.expressions[0].name.lower() in _COARSE_UNITS)


def _measured(column: exp.Column, relation: Relation, table: type[Fact]) -> tuple[str, list[str]] | None:
    """What an aggregate takes from the column, and from which fields."""
    node: exp.Expr = column
    while isinstance(node.parent, exp.Add | exp.Sub | exp.Paren):
        node = node.parent
    call, field = node.parent, field_of(relation, table, column.name.lower())
    if call is None or not _is_aggregate(call) or not call.expressions or call.expressions[0] is not node:
        return None
    function = function_name(call)
    if function == "duration_quantile" and node is column and field and field.name == "histogram":
        return HISTOGRAM, [field.name]
    if len(call.expressions) > 1:
        return None
    if function in ("min", "max") and node is column and field and field.type in ("BIGINT", "TIMESTAMPTZ"):
        return EXTREMES, [field.name]
    if function in ("sum", "avg", "count") and node is column and field and field.type == "BIGINT":
        return SUM, [field.name]
    # Terms can be summed apart only if none of them is ever NULL, and all are.
    parts = [part for part in node.walk() if not isinstance(part, exp.Add | exp.Sub | exp.Paren | exp.Identifier)]
    if function in ("sum", "avg") and all(
        isinstance(part, exp.Column) and _terms(part, relation, table) for part in parts
    ):
        return SUM, _terms(column, relation, table)
    return None


def _terms(column: exp.Expr, relation: Relation, table: type[Fact]) -> list[str]:
    """The whole-number fields, never NULL, that a column adds up or subtracts."""
    sql = next((each.sql for each in relation.columns if each.name == column.name.lower()), "")
    field = field_of(relation, table, column.name.lower())
    names = (
        re.findall(r"\w+", sql) if _TERMS.fullmatch(sql) else [field.name] if field and field.type == "BIGINT" else []
    )
    plain = all(column_types(table).get(name) == "BIGINT" and not is_optional(table, name) for name in names)
    return names if plain else []


def _sums_measures(call: exp.Expr, measures: dict[str, str], relation: Relation, table: type[Fact]) -> bool:
    """Whether the call gives the same over one row that holds a group's totals."""
    if function_name(call) not in ("sum", "duration_quantile") or not call.expressions:
        return False
    found = [_measured(column, relation, table) for column in call.expressions[0].find_all(exp.Column)]
    return bool(found) and all(each and measures.keys() >= set(each[1]) for each in found)


def _fields_behind(relation: Relation, names: Collection[str], fields: Collection[str]) -> set[str]:
    """Every field that these columns, and the relation's own joins and conditions, could depend on."""
    words: set[str] = set()

    def note(_: str, used: Collection[str]) -> str:
        words.update(used)
        return ""

    relation.select(note, names)
    return words.intersection(fields)
