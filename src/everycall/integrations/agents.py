"""Name model requests after the agent that makes them, in LangGraph, OpenAI Agents and Pydantic AI."""

from __future__ import annotations

from everycall.recorder.hooks import argument, enter_agent, leave_agent, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any


def install() -> None:
    for function in ("run_with_retry", "arun_with_retry"):
        watch_turn("/langgraph/pregel/_retry.py", function, "task", _langgraph_node)
    # OpenAI Agents: the agent whose turn it is, which changes at a handoff.
    for function in ("run_single_turn", "run_single_turn_streamed"):
        watch_turn("/agents/run_internal/run_loop.py", function, "bindings", lambda bound: bound.public_agent.name)
    for method in ("ModelRequestNode.run", "ModelRequestNode.stream"):
        watch_turn("/pydantic_ai/_agent_graph.py", method, "ctx", lambda graph: graph.deps.agent.name)
    watch_turn("/pydantic_ai/toolsets/function.py", "FunctionToolset.call_tool", "ctx", lambda run: run.agent.name)
    # A stream is opened by whichever task first reads it.
    for method in ("_ContinuationStreamedResponse.prime", "_ContinuationStreamedResponse._open_segment"):
        watch_turn(
            "/pydantic_ai/models/_continuation.py",
            method,
            "self",
            lambda reply: reply.run_context.agent.name,
            optional=True,
        )


def watch_turn(
    suffix: str, qualname: str, parameter: str, name_of: Callable[[Any], object], optional: bool = False
) -> None:
    """`name_of` is given the function's argument. Where a version of the framework has no name there, none is used."""

    def started(frame: FrameType, _: object) -> None:
        try:
            name = name_of(argument(frame, parameter))
        except AttributeError:
            return
        if isinstance(name, str):
            enter_agent(frame, str.__str__(name))

    watch(suffix, qualname, started=started, yielded=_yielded, returned=_ended, raised=_ended, optional=optional)


def _yielded(frame: FrameType, value: object) -> None:
    """At a `yield`, unlike an `await`, the consumer's code runs next, in the same context."""
    if type(value).__name__ == "async_generator_wrapped_value":
        leave_agent(frame)


def _ended(frame: FrameType, _: object) -> None:
    leave_agent(frame)


# Every agent from LangChain's `create_agent` has these nodes, so its own name says more.
PREBUILT_NODES = ("model", "tools")


def _langgraph_node(task: Any) -> object:
    agent = task.config.get("metadata", {}).get("lc_agent_name") if task.name in PREBUILT_NODES else None
    return agent or task.name
