"""An always-on recorder for Python LLM and agent programs."""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.sql import query as query
else:

    def __getattr__(name):
        # A recorded program loads the query engine only if it asks a question.
        if name == "query":
            from everycall.sql import query

            return query
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
