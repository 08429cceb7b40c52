"""Name a run to another process, in an environment variable or a W3C `traceparent`, and read that name there."""

from __future__ import annotations

import os

from everycall.recorder.core.state import count_issue, current_session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.core.scopes import Scope
    from everycall.recorder.core.state import Run

    Parent = tuple[str | None, dict[str, str]]  # a run's id and tags

PARENT_VARIABLE = "_EVERYCALL_PARENT"
LONGEST_VARIABLE = 8192
HEX_DIGITS = "0123456789abcdef"


def as_variable(parent: Parent, run: Run) -> str:
    """Tags that would make it too long are left out, the longest first, and counted against the run."""
    run_id, tags = parent
    text = run_id or ""
    pairs = [".".join(part.encode(errors="surrogatepass").hex() for part in tag) for tag in tags.items()]
    for pair in sorted(pairs, key=len):
        if len(text) + len(pair) < LONGEST_VARIABLE:
            text += f",{pair}"
        else:
            count_issue(run, "profiler", "tags", "too_long_for_child")
    return text


def take_from_environment() -> Parent:
    run_id, *pairs = os.environ.pop(PARENT_VARIABLE, "").split(",")
    try:
        tags = [[bytes.fromhex(part).decode(errors="surrogatepass") for part in pair.split(".")] for pair in pairs]
        return run_id if _is_id(run_id) else None, dict(tags)
    except ValueError:
        return None, {}


def traceparent(run_id: str) -> str:
    return f"00-{run_id}-{_signature(run_id)}-01"


def follow_traceparent(scope: Scope, header: str) -> None:
    """Relate a new run to the one that the header names. Tags pass only from a run that this process has in memory."""
    parts = header.strip().split("-")
    if len(parts) < 4 or not _is_id(trace_id := parts[1]):
        return
    if parts[2] != _signature(trace_id):
        scope.set_field("trace_id", trace_id)
        return
    session = current_session()
    scope.run.parent_id, scope.run.tags = trace_id, None
    for run in list(session.runs.values()) if trace_id.endswith(session.id) else ():
        if run.id == trace_id and run.tags:
            scope.run.tags = run.tags.copy()


def _is_id(text: str) -> bool:
    return len(text) == 32 and not text.strip(HEX_DIGITS) and bool(text.strip("0"))


def _signature(run_id: str) -> str:
    """A span id that follows from the trace id. Another tracer's is random, so its trace is not taken for a run."""
    return f"{int(run_id, 16) % 0xFFFF_FFFF_FFFF_FFC5 + 1:016x}"
