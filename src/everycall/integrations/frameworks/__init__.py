"""What agent frameworks add to the requests seen on the wire: names, and for BAML the requests themselves."""

from __future__ import annotations

from everycall.integrations.frameworks import baml, langgraph, openai_agents, pydantic_ai

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.recording import Recording


def install(recording: Recording) -> None:
    for framework in (baml, langgraph, openai_agents, pydantic_ai):
        framework.install()
