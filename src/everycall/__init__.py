"""An always-on recorder for Python LLM and agent programs."""

from everycall.api import current_run_id, dump, flush, run, start
from everycall.recorder.marks import capture, entrypoint, ignore

__version__ = "0.1.0"
__all__ = ["capture", "current_run_id", "dump", "entrypoint", "flush", "ignore", "query", "run", "start"]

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
