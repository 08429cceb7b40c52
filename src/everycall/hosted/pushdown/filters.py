"""The conditions of a WHERE that ClickHouse can test with the same result: a plain column against constants."""

import re
from typing import NamedTuple

import duckdb
from sqlglot import exp

from everycall.catalog import Relation
from everycall.catalog.binding import CAN_BE_ABANDONED
from everycall.evidence.facts import Fact
from everycall.hosted.warehouse import is_optional, literal
from everycall.sql.dialect import conjuncts, for_engine
from everycall.store.reading.columnar import column_types

_PLAIN = re.compile(r'(?:kept\.|thrown\.)?"?(\w+)"?')
_INSTANT = re.compile(r"make_timestamptz\(\((?:kept\.|thrown\.)?(\w+)\) // 1000\)")
_OPERATORS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_CONSTANT = (exp.Literal, exp.Cast, exp.DataType, exp.Interval, exp.Var, exp.Add, exp.Sub, exp.Paren, exp.Neg)
_RUN_COLUMNS = ("run_id", "execution_id")


class Field(NamedTuple):
    """The field of a fact that a column shows as it is, or as an instant."""

    name: str
    type: str
    optional: bool
    sql: str  # ClickHouse's; microseconds for an instant


class Filter(NamedTuple):
    condition: exp.Expr
    sql: str
    fields: frozenset[str]

    @property
    def pins(self) -> bool:
        """Whether it is about the run's id alone, and so holds for every fact of the run."""
        return self.fields == {"run_id"}


class _NotUnderstood(Exception):
    pass


def field_of(relation: Relation, table: type[Fact] | None, name: str) -> Field | None:
    column = next((column for column in relation.columns if column.name == name and not column.hidden), None)
    if column is None or column.is_value:
        return None
    plain, instant = _PLAIN.fullmatch(column.sql), _INSTANT.fullmatch(column.sql)
    if name in _RUN_COLUMNS and plain and plain[1] == "run_id" and not column.nullable:
        return Field("run_id", "VARCHAR", False, "run_id")
    # A value's state is changed on its way to the reader.
    if table is None or not (match := plain or instant) or match[1].endswith("_state"):
        return None
    field, stored = match[1], column_types(table).get(match[1])
    if stored != ("BIGINT" if instant else column.type):
        return None
    sql = f"intDiv(`{field}`, 1000)" if instant else f"`{field}`"
    if field == "status" and table in CAN_BE_ABANDONED:
        sql = "if(status = 'running', 'abandoned', status)"  # It was settled as it stood when its process ended.
    return Field(field, column.type, is_optional(table, field), sql)


def filters_on(
    place: exp.Table, relation: Relation, table: type[Fact] | None, connection: duckdb.DuckDBPyConnection
) -> list[Filter]:
    """The conditions that every row which the query uses from this `place` meets."""
    select = place.parent.parent if isinstance(place.parent, exp.From | exp.Join) else None
    if not isinstance(select, exp.Select) or not is_plain(place) or not (where := select.args.get("where")):
        return []
    # Where an outer join stands in NULLs for a missing row, leaving rows out would make more of those.
    for join in select.args.get("joins") or ():
        sides = ("",) if join.this is place else ("", "LEFT")
        if join.side not in sides or join.kind not in ("", "INNER", "CROSS", "OUTER") or join.method:
            return []
    found = []
    for condition in conjuncts(where.this):
        translator = _Translator(place, relation, table, connection)
        try:
            found.append(Filter(condition, translator.condition(condition), frozenset(translator.fields)))
        except _NotUnderstood:
            continue
    return found


def is_plain(place: exp.Table) -> bool:
    return not place.alias_column_names and not any(map(place.args.get, ("sample", "joins", "pivots", "laterals")))


class _Translator:
    def __init__(
        self, place: exp.Table, relation: Relation, table: type[Fact] | None, connection: duckdb.DuckDBPyConnection
    ) -> None:
        self.fields: set[str] = set()
        self._place, self._relation, self._table, self._connection = place, relation, table, connection

    def condition(self, node: exp.Expr) -> str:
        if node.args.get("negate") or node.args.get("symmetric"):
            raise _NotUnderstood
        match node:
            case exp.Paren():
                return self.condition(node.this)
            case exp.And() | exp.Or():
                return f"({f' {node.key.upper()} '.join(map(self.condition, node.flatten(unnest=False)))})"
            case exp.Not():
                return f"(NOT {self.condition(node.this)})"
            case exp.Is() if isinstance(node.expression, exp.Null):
                return f"isNull({self._field(node.this).sql})"
            case exp.In() if node.expressions:
                field = self._field(node.this)
                among = f"({field.sql} IN ({', '.join(self._constant(each, field) for each in node.expressions)}))"
                return f"if(isNull({field.sql}), NULL, {among})" if field.optional else among
            case exp.Between():
                field = self._field(node.this)
                low, high = (self._constant(node.args[end], field) for end in ("low", "high"))
                return f"({field.sql} >= {low} AND {field.sql} <= {high})"
        if type(node) not in _OPERATORS:
            raise _NotUnderstood
        field = self._field(node.this)
        return f"({field.sql} {_OPERATORS[type(node)]} {self._constant(node.expression, field)})"

    def _field(self, node: exp.Expr) -> Field:
        # With no qualifier, a name that this relation has is its column, or the query is refused as ambiguous.
        if not isinstance(node, exp.Column) or node.table not in ("", self._place.alias) or node.args.get("db"):
            raise _NotUnderstood
        if (field := field_of(self._relation, self._table, node.name)) is None:
            raise _NotUnderstood
        self.fields.add(field.name)
        return field

    def _constant(self, node: exp.Expr, field: Field) -> str:
        node = node.unnest()
        if field.type == "VARCHAR" and node.is_string and "\0" not in node.name:
            return literal(node.name)
        if field.type == "BIGINT" and node.is_int and abs(number := int(node.to_py())) < 2**63:
            return str(number)
        if field.type == "BOOLEAN" and isinstance(node, exp.Boolean):
            return str(int(node.this))
        if field.type == "TIMESTAMPTZ" and all(isinstance(part, _CONSTANT) for part in node.walk()):
            return str(self._microseconds(for_engine(node)))
        raise _NotUnderstood

    def _microseconds(self, sql: str) -> int:
        """DuckDB reads the instant, as it will when it compares."""
        try:
            [(kind, moment)] = self._connection.execute(
                f"SELECT typeof({sql}), epoch_us(CAST({sql} AS TIMESTAMPTZ))"
            ).fetchall()
        except duckdb.Error:
            raise _NotUnderstood from None
        if moment is None or kind not in ("VARCHAR", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
            raise _NotUnderstood
        return int(moment)
