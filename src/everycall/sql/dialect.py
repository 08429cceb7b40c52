"""Turn PostgreSQL-flavoured text into a syntax tree, and a tree into DuckDB's SQL."""

import re
from functools import partial
from string import Formatter
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.generators.duckdb import DuckDBGenerator
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.parser import binary_range_parser
from sqlglot.parsers.postgres import PostgresParser
from sqlglot.tokenizer_core import Token, TokenType

from everycall.sql import functions
from everycall.sql.outcome import QueryError, refusal

MAX_QUERY_CHARACTERS = 1_000_000
SYNTAX_REMEDY = "Write one SELECT in PostgreSQL's syntax; `everycall query --schema` lists the tables."
QUERY_OPENERS = {TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN, TokenType.VALUES, TokenType.FROM}
# The key in a node's `meta` of the SQL that DuckDB runs in its place, where `{0}` is its first operand.
TEMPLATE = "template"
LONGEST_REPEATED_OPERAND = 200
INTERVAL_FIELDS = ("year", "month", "day", "hour", "minute", "second")


def _aggregate(name: str, args: list[exp.Expr]) -> exp.Expr:
    return exp.AnonymousAggFunc(this=name, expressions=args)


def _translated(table: dict[str, Any]) -> dict[str, Any]:
    return {name: build for name, build in table.items() if name.lower() in functions.TRANSLATED}


class QueryDialect(Postgres):
    """PostgreSQL, except that sqlglot leaves most calls alone: it would reorder the arguments of DuckDB's own."""

    # A value counts from 0 and a list from 1, so sqlglot must leave every subscript as it was typed.
    INDEX_OFFSET = 0

    class Parser(PostgresParser):
        FUNCTIONS: ClassVar = {
            **_translated(PostgresParser.FUNCTIONS),
            **{name.upper(): partial(_aggregate, name) for name in functions.AGGREGATES},
        }
        FUNCTION_PARSERS: ClassVar = _translated(PostgresParser.FUNCTION_PARSERS)
        RANGE_PARSERS: ClassVar = {
            **PostgresParser.RANGE_PARSERS,
            TokenType.LT_AT: binary_range_parser(exp.ArrayContainsAll, reverse_args=True),
        }
        _takes_lambda = False

        @property
        def LAMBDAS(self) -> Any:  # type: ignore[override]
            """Elsewhere, `f(args -> 'key')` looks into a value."""
            return PostgresParser.LAMBDAS if self._takes_lambda else {}

        def _parse_function_call(self, *args: Any, **options: Any) -> exp.Expr | None:
            outer = self._takes_lambda
            self._takes_lambda = bool(self._curr) and self._curr.text.lower() in ("list_filter", "list_transform")
            try:
                return super()._parse_function_call(*args, **options)
            finally:
                self._takes_lambda = outer

        def _parse_type(self, *args: Any, **options: Any) -> exp.Expr | None:
            """sqlglot reads `DATE 'x'::text` as `DATE ('x'::text)`."""
            typed = bool(self._curr) and self._curr.token_type in self.TYPE_TOKENS
            node = super()._parse_type(*args, **options)
            if typed and isinstance(node, exp.Cast | exp.Interval) and isinstance(outermost := node.this, exp.Cast):
                innermost = outermost
                while isinstance(innermost.this, exp.Cast):
                    innermost = innermost.this
                if innermost.this.is_string:
                    node.set("this", innermost.this)
                    innermost.set("this", node)
                    outermost.parent = None
                    return outermost
            return node


class EngineDialect(DuckDB):
    INDEX_OFFSET = QueryDialect.INDEX_OFFSET

    class Generator(DuckDBGenerator):
        def sql(self, expression: Any, key: str | None = None, comment: bool = True) -> str:
            if key or not isinstance(expression, exp.Expr) or not (template := expression.meta.get(TEMPLATE)):
                return super().sql(expression, key, comment)
            operands = operands_of(expression)
            texts = [self.sql(each) if isinstance(each, exp.DataType) else f"({self.sql(each)})" for each in operands]
            uses = [int(field) for _, field, _, _ in Formatter().parse(template) if field]
            repeated = [text for index, text in enumerate(texts) if uses.count(index) > 1]
            if not any(len(text) > LONGEST_REPEATED_OPERAND or "random" in text.lower() for text in repeated):
                return f"({template.format(*texts)})"
            # Name the operands, so that each is computed once and nested templates do not multiply in size.
            named = [
                n for n, each in enumerate(operands) if not isinstance(each, exp.DataType | exp.Literal | exp.Null)
            ]
            fields = ", ".join(f"n{index} := {texts[index]}" for index in named) or "n := 0"
            body = template.format(*(f'"the operands".n{n}' if n in named else text for n, text in enumerate(texts)))
            return f'(list_transform([struct_pack({fields})], lambda "the operands": {body})[1])'


def parse(sql: str) -> exp.Expr:
    """The one statement of `sql`, with unquoted names in lower case."""
    if len(sql) > MAX_QUERY_CHARACTERS:
        raise QueryError(
            "invalid_sql", f"The query is longer than {MAX_QUERY_CHARACTERS:,} characters.", "Split it into several."
        )
    dialect = QueryDialect()
    try:
        tokens = _one_statement(dialect.tokenize(sql))
        _check_intervals(tokens)
        [statement] = dialect.parser().parse(tokens, sql)
    except ParseError as error:
        raise QueryError("invalid_sql", _describe(error), SYNTAX_REMEDY) from None
    except SqlglotError:
        raise QueryError("invalid_sql", "A quote or comment in the query is never closed.", "Close it.") from None
    assert statement is not None
    return normalize_identifiers(statement, dialect=dialect)


def _one_statement(tokens: list[Token]) -> list[Token]:
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise QueryError("invalid_sql", "The query is empty.", SYNTAX_REMEDY)
    if tokens[0].token_type not in QUERY_OPENERS:
        raise QueryError("invalid_sql", f"A query starts with SELECT or WITH, not {tokens[0].text!r}.", SYNTAX_REMEDY)
    if any(token.token_type is TokenType.SEMICOLON for token in tokens):
        raise QueryError("invalid_sql", "The text holds more than one statement.", "Send one SELECT at a time.")
    return tokens


def _check_intervals(tokens: list[Token]) -> None:
    """PostgreSQL cuts `INTERVAL '2 hours' day` to whole days, and sqlglot takes the last word for an alias."""
    for word, span, field in zip(tokens, tokens[1:], tokens[2:], strict=False):
        literal = word.token_type is TokenType.INTERVAL and span.token_type is TokenType.STRING
        if literal and field.text.lower() in INTERVAL_FIELDS and re.search("[a-zA-Z]", span.text):
            raise refusal(f"The interval {span.text!r} has a second unit after it", "Remove it, or write AS before it.")


def _describe(error: ParseError) -> str:
    if isinstance(error.__cause__, RecursionError):
        return "The query is nested too deeply."
    if not error.errors or not error.errors[0]["highlight"]:
        return "The query has a syntax error."
    first = error.errors[0]
    column = max(1, first["col"] - len(first["highlight"]) + 1)
    return f"Syntax error at line {first['line']}, column {column}, near {first['highlight']!r}."


def for_engine(node: exp.Expr) -> str:
    return node.sql(dialect=EngineDialect, identify=True, comments=False, unsupported_level=ErrorLevel.RAISE)


def for_people(node: exp.Expr) -> str:
    return node.sql(
        dialect=QueryDialect, comments=False, normalize_functions="lower", unsupported_level=ErrorLevel.IGNORE
    )


def function_name(node: exp.Expr | None) -> str | None:
    """The name of a call that sqlglot left alone."""
    return node.name.lower() if isinstance(node, exp.Anonymous | exp.AnonymousAggFunc) else None


def operands_of(node: exp.Expr) -> list[exp.Expr]:
    """Of a call, an operator or a cast, in the order of its signature."""
    parts = [node.args.get(key) for key in node.arg_types] if function_name(node) is None else [node.expressions]
    flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
    return [each for each in flat if isinstance(each, exp.Expr)]


def call(name: str, *args: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(args))


def raw(sql: str) -> exp.Expr:
    """Finished SQL, to put into a tree."""
    return exp.Var(this=sql)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def text_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    while isinstance(condition, exp.Paren):
        condition = condition.this
    if isinstance(condition, exp.And):
        return [each for operand in condition.flatten(unnest=False) for each in conjuncts(operand)]
    return [condition] if condition else []
