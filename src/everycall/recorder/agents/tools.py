# cython: binding=False
"""Retain the calls that carry out tools: those of `@tool` functions, and those named like a tool just asked for."""

from __future__ import annotations

import cython
from cython import NULL, cast
from cython.cimports.everycall.recorder.agents.ledger import Ledger, ledger_of, weigh
from cython.cimports.everycall.recorder.agents.notes import notes_of
from cython.cimports.everycall.recorder.monitor.functions import Function
from cython.cimports.everycall.recorder.monitor.structs import NO_INPUTS, CallPointer
from cython.cimports.everycall.recorder.retention.arguments import read_arguments
from cython.cimports.everycall.recorder.retention.kept import Kept, keep
from cython.cimports.everycall.recorder.runs import Run

from everycall.recorder.monitor.sight import look_out_for_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_EXPECTED_NAMES = 1024
LONGEST_COMPARED_TEXT = 256
MOST_COMPARED_ITEMS = 8
WEIGHT = 1024


@cython.cclass
class Execution:
    """One call that may be a tool's. `clues` are its plain arguments, which tell parallel calls of one tool apart."""

    kept = cython.declare(Kept, visibility="readonly")
    name = cython.declare(str, visibility="readonly")
    marked = cython.declare(cython.bint, visibility="readonly")
    clues = cython.declare(dict, visibility="readonly")
    weight = cython.declare(object, visibility="public")
    row = cython.declare(object, visibility="public")

    @property
    def born(self) -> int:
        return int(self.kept.born)

    def progress(self) -> tuple[str, int, int | None, str | None]:
        """The call's status, start, duration and error type."""
        kept: Kept = self.kept
        return kept.status, kept.started_at, kept.duration if kept.ended_at else None, kept.error_type

    def ended(self, _: BaseException | None) -> None:
        ledger_of(self.kept.run).post("execution_ended", self)


def expect_tools(run: Run, names: Any) -> None:
    expected = ledger_of(run).expected_tools
    for name in names:
        expected[name] = expected.pop(name, 0) + 1
        if len(expected) > MOST_EXPECTED_NAMES:
            del expected[next(iter(expected))]
        look_out_for_tool(name)


@cython.cfunc
def was_expected(run: Run, name: str) -> cython.bint:
    if run.ledger is None:
        return False
    expected = cast(Ledger, run.ledger).expected_tools
    count = expected.pop(name, 0)
    if count > 1:
        expected[name] = count - 1
    return bool(count)


def notice_tool(call: CallPointer) -> None:
    """Look at a call that has just begun."""
    function: Function = cast(Function, call.function)
    run: Run = cast(Run, call.node.run)
    name = function.code.co_name
    marked: cython.bint = "tool" in function.reasons
    names: tuple[str, ...] = function.tool_names
    if marked and len(names) == 1:
        name = names[0]
    if not was_expected(run, name) and not marked:
        return
    execution: Execution = Execution.__new__(Execution)
    execution.kept, execution.name, execution.marked = keep(call, "tool"), name, marked
    execution.clues, execution.weight = {}, weigh(WEIGHT)
    if not call.traits & NO_INPUTS:
        values = read_arguments(call.frame, function, NULL)
        for parameter, value in zip(function.parameters, values, strict=True):
            if (clue := clue_of(value)) is not None:
                execution.clues[parameter] = clue
    notes_of(call).listeners.append(execution.ended)
    execution.kept.take_arguments(call.frame, NULL, "entry")
    ledger_of(run).post("execution_began", execution)


def clue_of(value: object, depth: int = 2) -> object:
    """A small stand-in that is equal for equal plain data, or None."""
    kind = type(value)
    if kind is str:
        return value if len(value) <= LONGEST_COMPARED_TEXT else hash(value)  # type: ignore[arg-type]
    if kind is int or kind is float or kind is bool:
        return value
    if kind is dict and depth and len(value) <= MOST_COMPARED_ITEMS:  # type: ignore[arg-type]
        return {key: clue_of(item, depth - 1) for key, item in cast(dict, value).items() if type(key) is str}
    if kind is list and depth:
        return [clue_of(item, depth - 1) for item in cast(list, value)[:MOST_COMPARED_ITEMS]]
    return None
