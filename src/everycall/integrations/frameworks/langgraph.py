"""Name a request after the LangGraph node or task that makes it."""

from __future__ import annotations

from everycall.integrations.frameworks.turns import watch_turn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Every agent from LangChain's `create_agent` has these nodes, so its own name says more.
PREBUILT_NODES = ("model", "tools")


def install() -> None:
    for function in ("run_with_retry", "arun_with_retry"):
        watch_turn("/langgraph/pregel/_retry.py", function, "task", _name_of)


def _name_of(task: Any) -> object:
    agent = task.config.get("metadata", {}).get("lc_agent_name") if task.name in PREBUILT_NODES else None
    return agent or task.name
