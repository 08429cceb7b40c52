# cython: binding=False
"""The agent and prompt version that hold for a request: as tagged by a call above it, or named by a framework.

A naming maps `agent` and `prompt_version` to (serial, value), and is never changed once made. Between a tag and a
framework's name, the later one is the inner one.
"""

from __future__ import annotations

from _contextvars import ContextVar

import cython
from cython import cast
from cython.cimports.cpython.contextvars import PyContextVar_Set, get_value_no_default
from cython.cimports.everycall.recorder.agents.notes import Notes, notes_of
from cython.cimports.everycall.recorder.monitor.calls import Extras, acting, parent_of
from cython.cimports.everycall.recorder.monitor.interpreter import (
    FramePointer,
    PyThreadState_Get,
    frame_of,
    running_frame,
)
from cython.cimports.everycall.recorder.monitor.links import Link, caller_of, thread_link
from cython.cimports.everycall.recorder.monitor.structs import CallPointer

from everycall.recorder.monitor.links import name_links_by

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    Naming = dict[str, tuple[int, str]]

# (serial, name, the frame's address, the entry that it replaced)
FRAMEWORK_AGENT = cython.declare(object, ContextVar("everycall.agent"))
last_serial = cython.declare(cython.longlong, 0)


@cython.cfunc
def next_serial() -> object:
    global last_serial
    if not last_serial:
        name_links_by(naming_here)
    last_serial += 1
    return last_serial


def name_later_requests(name: str, value: str) -> None:
    frame: FramePointer = running_frame(PyThreadState_Get())
    caller: CallPointer = caller_of(frame, False)
    added = {name: (next_serial(), value)}
    if caller:
        notes: Notes = notes_of(acting(caller))
        notes.naming = (notes.naming or {}) | added
    else:
        link: Link = thread_link(frame)
        link.naming = (link.naming or {}) | added


def enter_agent(frame: FrameType, name: str) -> None:
    leave_agent(frame)
    place = cast(cython.size_t, frame_of(frame))
    PyContextVar_Set(FRAMEWORK_AGENT, (next_serial(), name, place, get_value_no_default(FRAMEWORK_AGENT)))


def leave_agent(frame: FrameType) -> None:
    entry = get_value_no_default(FRAMEWORK_AGENT)
    if entry is not None and entry[2] == cast(cython.size_t, frame_of(frame)):
        PyContextVar_Set(FRAMEWORK_AGENT, entry[3])


def naming_here() -> Naming | None:
    frame: FramePointer = running_frame(PyThreadState_Get())
    caller: CallPointer = caller_of(frame, False)
    return naming_at(caller, None if caller else thread_link(frame))


def naming_at(caller: CallPointer, link: Link | None) -> dict:  # type: ignore[type-arg]
    """`link` is for code with no caller. A link holds the naming of the moment when its work was spawned."""
    if not last_serial:
        return None  # type: ignore[return-value]
    found: dict = {}  # type: ignore[type-arg]
    while caller and link is None:
        found = tagged_by(caller) | tagged_by(acting(caller)) | found
        link = cast(Extras, caller.extras).link if caller.extras else None
        caller = parent_of(caller)
    if link is not None and link.naming is not None:
        found = link.naming | found
    entry = get_value_no_default(FRAMEWORK_AGENT)
    if entry is not None and ("agent" not in found or found["agent"][0] < entry[0]):
        found["agent"] = entry[:2]
    return found


@cython.cfunc
def tagged_by(call: CallPointer) -> dict:  # type: ignore[type-arg]
    notes: Notes = cast(Extras, call.extras).notes if call.extras else None
    return {} if notes is None or notes.naming is None else notes.naming
