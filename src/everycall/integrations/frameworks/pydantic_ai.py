"""Name a request after the Pydantic AI agent that makes it, itself or from one of its tools."""

from everycall.integrations.frameworks.turns import watch_turn


def install() -> None:
    for method in ("ModelRequestNode.run", "ModelRequestNode.stream"):
        watch_turn("/pydantic_ai/_agent_graph.py", method, "ctx", lambda graph: graph.deps.agent.name)
    watch_turn("/pydantic_ai/toolsets/function.py", "FunctionToolset.call_tool", "ctx", lambda run: run.agent.name)
    # A stream is opened by whichever task first reads it.
    for method in ("_ContinuationStreamedResponse.prime", "_ContinuationStreamedResponse._open_segment"):
        watch_turn("/pydantic_ai/models/_continuation.py", method, "self", lambda reply: reply.run_context.agent.name)
