"""Answer one read-only SELECT over the catalog, and say how complete the answer is."""

from everycall.sql.outcome import QueryError
from everycall.sql.result import Result
from everycall.sql.session import Answer, Session, query

__all__ = ["Answer", "QueryError", "Result", "Session", "query"]
