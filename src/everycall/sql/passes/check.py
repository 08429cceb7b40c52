"""Refuse whatever is not a plain read of the catalog, in syntax whose meaning is known."""

import re

from sqlglot import exp

from everycall.sql import failures, functions
from everycall.sql.dialect import for_people, function_name
from everycall.sql.outcome import QueryError
from everycall.sql.postgres.signatures import SIGNATURES

WRITES = (exp.DML, exp.DDL, exp.Into, exp.Lock, exp.Command, exp.Describe, exp.Summarize, exp.Set, exp.Show)
REMEDY = "Write it with the functions and operators that the SQL page of the docs names."
PLAIN_WORDS = re.compile(r"\w+( \w+)?")


def check_access(tree: exp.Expr) -> None:
    for node in tree.walk():
        if isinstance(node, WRITES):
            raise QueryError("access_denied", "A query can only read.", "Write a plain SELECT.")
        if isinstance(node, exp.Table | exp.Lateral):
            _check_source(node)


def check_syntax(tree: exp.Expr) -> None:
    for node in tree.walk():
        if (
            type(node) not in functions.SYNTAX
            # sqlglot writes a Var without quotes, even one that it took from a string.
            or (isinstance(node, exp.Var) and not PLAIN_WORDS.fullmatch(node.name))
            or (isinstance(node, exp.LimitOptions) and node.args.get("percent"))
        ):
            remedy = "Look into a value with subscripts, as in args['user'][0]." if "json" in node.key else REMEDY
            raise QueryError("unsupported", f"{for_people(node).strip()} is not supported.", remedy)
        name = function_name(node)
        if name is not None and name not in SIGNATURES:
            raise failures.unknown_function(name)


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
