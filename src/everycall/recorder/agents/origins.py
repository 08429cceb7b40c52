# cython: binding=False
"""Find the LLM call of a model request, retain it, and notice when it ends in a parse error."""

from __future__ import annotations

from _functools import partial  # type: ignore[import-not-found]

import cython
from cython import NULL, cast
from cython.cimports.everycall.recorder.agents.ledger import Ledger, ledger_of
from cython.cimports.everycall.recorder.agents.naming import naming_at
from cython.cimports.everycall.recorder.agents.notes import Notes, keep_from_now, new_notes, notes_of
from cython.cimports.everycall.recorder.monitor.calls import acting, parent_of
from cython.cimports.everycall.recorder.monitor.functions import Function
from cython.cimports.everycall.recorder.monitor.interpreter import FramePointer, PyThreadState_Get, running_frame
from cython.cimports.everycall.recorder.monitor.links import Link, caller_of, thread_link
from cython.cimports.everycall.recorder.monitor.structs import CallPointer, withheld_below

from everycall.recorder.capturing.attributes import bases, class_name
from everycall.recorder.retention.failures import related_errors

PARSE_ERRORS = {
    *("JSONDecodeError", "TOMLDecodeError", "YAMLError", "ParseError", "DecodeError", "ValidationError"),
    *("APIResponseValidationError", "OutputParserException"),
}
MOST_ENDED_SPAWNERS = 1024


@cython.no_gc
@cython.cclass
class Origin:
    """Where a request comes from. While one exists, its run stays in memory."""

    def __dealloc__(self) -> None:
        if self.notes is not None:
            self.notes.run.release()


def working_for(caller: CallPointer, link: Link | None) -> CallPointer:
    """The caller, or for a library's own task or thread the call that started it, if that has not ended."""
    if caller:
        return acting(caller)
    return link.spawner if link is not None and link.spawner and link.spawner.id == link.spawner_id else NULL


def origin_here() -> Origin:
    frame: FramePointer = running_frame(PyThreadState_Get())
    caller: CallPointer = caller_of(frame, False)
    link: Link = None if caller else thread_link(frame)
    naming = naming_at(caller, link)
    in_project: cython.bint = caller.frame != NULL if caller else link.site is not None
    call: CallPointer = working_for(caller, link)
    origin: Origin = retain(nearest_marked(call)) if call else holding(notes_for_ended_spawner(link))
    origin.naming, origin.in_project = naming, in_project
    origin.withheld = withheld_below(caller.traits) if caller else link.withheld
    return origin


def origin_of(call: CallPointer) -> Origin:
    naming = naming_at(call, None)
    origin: Origin = retain(call)
    origin.naming, origin.in_project, origin.withheld = naming, True, withheld_below(call.traits)
    return origin


@cython.cfunc
@cython.exceptval(check=False)
def nearest_marked(call: CallPointer) -> CallPointer:
    above: CallPointer = call
    while above and above.node.run == call.node.run:
        if "llm" in cast(Function, above.function).reasons:
            return above
        above = parent_of(above)
    return call


@cython.cfunc
def holding(notes: Notes) -> Origin:
    origin: Origin = Origin.__new__(Origin)
    origin.notes = notes
    notes.run.hold()
    return origin


@cython.cfunc
def retain(call: CallPointer) -> Origin:
    origin: Origin = holding(notes_of(call))
    origin.call = call
    if not origin.notes.is_llm_call:
        origin.notes.is_llm_call = True
        origin.notes.listeners.append(partial(_llm_call_ended, origin.notes))
        keep_from_now(call, "llm")
    return origin


@cython.cfunc
def notes_for_ended_spawner(link: Link) -> Notes:
    """The spawner's context still gets the usage. The nearest call that was retained stands in as the LLM call."""
    ledger: Ledger = ledger_of(link.run)
    key = (link.node.serial, link.anchor)
    if key not in ledger.ended_spawners:
        if len(ledger.ended_spawners) >= MOST_ENDED_SPAWNERS:
            ledger.ended_spawners.clear()
        ledger.ended_spawners[key] = new_notes(link.node, link.anchor or link.run.root_call)
    return cast(Notes, ledger.ended_spawners[key])


def _llm_call_ended(notes: Notes, error: BaseException | None) -> None:
    for each in () if error is None else related_errors(error):
        if not PARSE_ERRORS.isdisjoint(map(class_name, bases(type(each)))):
            ledger_of(notes.run).post("parse_error", notes)
            return
