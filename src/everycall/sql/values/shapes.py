"""A planned query: its SQL, what its columns hold, and how far its rows can be trusted."""

from dataclasses import dataclass, field
from enum import Enum, auto

from sqlglot import exp

from everycall.sql import functions
from everycall.sql.dialect import function_name, quoted
from everycall.sql.values.terms import Scalar, Term, Value


class Kind(Enum):
    ORDINARY = auto()
    VALUE = auto()  # a handle
    PACKED = auto()  # see Scalar.packed


@dataclass
class Shape:
    sql: str
    kinds: dict[str, Kind]
    # SQL for the state of an unknown that may have cost the query a row. None if it met no such unknown.
    doubt: str | None = None
    # Whether a row that is missing further down can only make rows go missing here.
    monotone: bool = True
    # The value columns that hold loaded JSON, by position.
    loaded: dict[int, Value] = field(default_factory=dict)

    def term(self, position: int, sql: str | None = None) -> Term:
        """A column of a query that was planned with its values loaded."""
        name, kind = list(self.kinds.items())[position]
        sql = sql or quoted(name)
        if kind is Kind.VALUE:
            value = self.loaded[position]
            return Value(sql, value.may_be_unknown, value.may_be_inexact, value.reads)
        return Scalar.unpacked(sql) if kind is Kind.PACKED else Scalar(sql)


def own(select: exp.Expr, *types: type[exp.Expr]) -> list[exp.Expr]:
    """The nodes of these types in a SELECT, but not in its subqueries."""
    nodes = select.walk(prune=lambda node: node is not select and isinstance(node, exp.Select))
    return [node for node in nodes if isinstance(node, types)]


def is_grouped(select: exp.Expr) -> bool:
    windowed = {id(call_of(window)) for window in own(select, exp.Window)}
    aggregates = [node for node in own(select, exp.AggFunc) if id(node) not in windowed]
    return bool(aggregates or select.args.get("group") or select.args.get("having"))


def call_of(node: exp.Expr) -> exp.Expr:
    """The call inside its OVER, FILTER and WITHIN GROUP."""
    while isinstance(node, exp.Window | exp.Filter | exp.WithinGroup | exp.IgnoreNulls | exp.RespectNulls):
        node = node.this
    return node


def is_volatile(node: exp.Expr) -> bool:
    return any(function_name(call) in functions.VOLATILE for call in node.find_all(exp.Anonymous))


def reduces(node: exp.Expr) -> bool:
    """Whether some row of the result depends on other rows, and so perhaps on their order."""
    picks = any(distinct.args.get("on") for distinct in node.find_all(exp.Distinct))
    return picks or bool(node.find(exp.Limit, exp.Fetch, exp.Offset, exp.Window, exp.AggFunc, exp.Group))


def source_nodes(select: exp.Expr) -> list[exp.Expr]:
    clauses = [select.args.get("from_"), *(select.args.get("joins") or [])]
    return [clause.this for clause in clauses if clause]


def free_columns(node: exp.Expr) -> list[exp.Column]:
    """The columns in `node` that belong to tables outside it."""
    free = []
    for column in node.find_all(exp.Column):
        inner: exp.Expr | None = column
        while inner is not node.parent and inner is not None:
            if isinstance(inner, exp.Select) and column.table in (each.alias_or_name for each in source_nodes(inner)):
                break
            inner = inner.parent
        else:
            free.append(column)
    return [column for column in free if column.table]
