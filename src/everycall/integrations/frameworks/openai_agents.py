"""Name a request after the OpenAI Agents SDK agent whose turn it is, which changes at a handoff."""

from everycall.integrations.frameworks.turns import watch_turn


def install() -> None:
    for function in ("run_single_turn", "run_single_turn_streamed"):
        watch_turn("/agents/run_internal/run_loop.py", function, "bindings", lambda bound: bound.public_agent.name)
