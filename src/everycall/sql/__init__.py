"""Answer one read-only SELECT over the catalog, and say how complete the answer is."""

from everycall.sql.answer import Answer
from everycall.sql.outcome import QueryError
from everycall.sql.result import Result
from everycall.sql.session import Session

__all__ = ["Answer", "QueryError", "Result", "Session"]
