"""Refuse whatever is not a plain read of the catalog."""

import re

from sqlglot import exp

from everycall.sql import functions, suggestions
from everycall.sql.dialect import for_people, function_name
from everycall.sql.outcome import QueryError

WRITES = (exp.DML, exp.DDL, exp.Into, exp.Lock, exp.Command, exp.Describe, exp.Summarize, exp.Set, exp.Show)
# These name columns by pattern or position, or ask about the server, which no later pass accounts for.
OTHER_DIALECTS = (
    exp.Columns,
    exp.CurrentCatalog,
    exp.CurrentRole,
    exp.CurrentSchema,
    exp.CurrentUser,
    exp.HistoricalData,
    exp.Hint,
    exp.Operator,
    exp.Pivot,
    exp.PositionalColumn,
    exp.SessionParameter,
    exp.SessionUser,
)
PLAIN_WORDS = re.compile(r"\w+( \w+)?")


def check(tree: exp.Expr) -> None:
    for node in tree.walk():
        if isinstance(node, WRITES):
            raise QueryError("access_denied", "A query can only read.", "Write a plain SELECT.")
        # sqlglot writes a Var without quotes, even one that it took from a string.
        if isinstance(node, OTHER_DIALECTS) or (isinstance(node, exp.Var) and not PLAIN_WORDS.fullmatch(node.name)):
            raise QueryError("unsupported", f"{for_people(node)} is not supported.", "Use standard SQL for it.")
        if isinstance(node, exp.Table | exp.Lateral):
            _check_source(node)
        name = function_name(node)
        if name is not None and name not in functions.ALLOWED:
            raise suggestions.unknown_function(name)


def _check_source(source: exp.Table | exp.Lateral) -> None:
    origin = source.this
    if isinstance(origin, exp.Identifier):
        allowed = not source.args.get("db") and not source.args.get("catalog")
    else:
        allowed = function_name(origin) in functions.TABLE_FUNCTIONS or isinstance(
            origin, exp.GenerateSeries | exp.Subquery | exp.Unnest | exp.Values
        )
    if not allowed:
        raise QueryError(
            "access_denied",
            f"{for_people(source)} is outside the catalog.",
            "A query reads only the tables that `everycall query --schema` lists, by their plain names.",
        )
