"""An always-on recorder for Python LLM and agent programs."""

from everycall.api import current_run_id, dump, flush, link_headers, outcome, retrieved, run, start, tag
from everycall.ratings import feedback
from everycall.recorder.marks import capture, entrypoint, ignore, llm, tool
from everycall.version import VERSION

__version__ = VERSION
__all__ = [
    "capture",
    "current_run_id",
    "dump",
    "entrypoint",
    "feedback",
    "flush",
    "ignore",
    "link_headers",
    "llm",
    "outcome",
    "query",
    "retrieved",
    "run",
    "start",
    "tag",
    "tool",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.sql import query as query
else:

    def __getattr__(name):
        # A recorded program loads the query engine only if it asks a question.
        if name == "query":
            from everycall import installs

            if installs.is_recorder_only():
                # Refused when called, so that `import *` and tools that list a module's members still work.
                return lambda *_, **__: installs.require_full("everycall.query()")
            from everycall.sql import query

            return query
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
