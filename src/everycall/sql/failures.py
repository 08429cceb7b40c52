"""Say what went wrong in the user's terms, whichever layer raised it."""

import re

import duckdb
from sqlglot.errors import SqlglotError

from everycall.errors import EverycallError
from everycall.sql.engine import MEMORY_LIMIT
from everycall.sql.outcome import QueryError
from everycall.sql.suggestions import Names

# What follows these is about the rewritten query, which the user never saw.
ENGINE_DETAIL = re.compile(r"\n\s*(?:LINE \d+:|Candidate |Either add it|Did you mean)|\n\n| Use TRY\(")
USERS_FAULT = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError, SqlglotError)


def explain_failure(error: BaseException, names: Names | None) -> QueryError:
    if isinstance(error, QueryError):
        return error
    if isinstance(error, EverycallError):
        cause, stop, remedy = str(error).partition(". ")
        return QueryError("store_unavailable", cause + stop.strip(), remedy or "Check the store's path.")
    if isinstance(error, duckdb.OutOfMemoryException | MemoryError):
        return QueryError(
            "memory_budget", f"The query needs more than {MEMORY_LIMIT} of memory.", "Narrow it with a filter."
        )
    if isinstance(error, RecursionError):
        return QueryError("unsupported", "The query is nested too deeply.", "Flatten it with CTEs or IN lists.")
    text = ENGINE_DETAIL.split(str(error))[0].strip()
    if names and isinstance(error, duckdb.BinderException) and (missing := names.missing_column(text)):
        return missing
    message = re.sub(r"^[\w ]+ Error: | #\d+(?=\")", "", text).replace(" // ", " / ").rstrip(".!?") + "."
    if isinstance(error, USERS_FAULT):
        return QueryError("invalid_sql", message, "`everycall query --schema` lists each column's type.")
    if isinstance(error, OSError | duckdb.IOException):
        return QueryError("store_unavailable", message, "Try again; `everycall verify` checks the store.")
    return QueryError("internal", f"{type(error).__name__}: {message}", "Please report this, with the query.")
