"""Name the model requests that are made while one of a framework's functions runs."""

from __future__ import annotations

from everycall.recorder.agents.naming import enter_agent, leave_agent
from everycall.recorder.monitor.watch import argument, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any


def watch_turn(suffix: str, qualname: str, parameter: str, name_of: Callable[[Any], object]) -> None:
    """`name_of` is given the function's argument. Where a version of the framework has no name there, none is used."""

    def started(frame: FrameType, _: object) -> None:
        try:
            name = name_of(argument(frame, parameter))
        except AttributeError:
            return
        if isinstance(name, str):
            enter_agent(frame, str.__str__(name))

    watch(suffix, qualname, started=started, yielded=_yielded, returned=_ended, raised=_ended)


def _yielded(frame: FrameType, value: object) -> None:
    """At a `yield`, unlike an `await`, the consumer's code runs next, in the same context."""
    if type(value).__name__ == "async_generator_wrapped_value":
        leave_agent(frame)


def _ended(frame: FrameType, _: object) -> None:
    leave_agent(frame)
