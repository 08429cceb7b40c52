# cython: binding=False
"""What the agent record knows of one call. Unlike the call, its notes may be kept after it has ended."""

from __future__ import annotations

import cython
from cython import address, cast
from cython.cimports.everycall.recorder.monitor.calls import Extras, extras_of, has_lost_frame
from cython.cimports.everycall.recorder.monitor.structs import CallPointer, NodePointer
from cython.cimports.everycall.recorder.retention.kept import Kept, keep
from cython.cimports.everycall.recorder.runs import Run
from cython.cimports.libc.stdint import uint64_t


@cython.cclass
class Notes:
    """Each of `listeners` is called when the call has ended, with its error or None."""

    @property
    def node_id(self) -> int:
        """Final only once the run is named, and readable only until it is over."""
        return int(self.node.id)

    @property
    def node_serial(self) -> int:
        return int(self.node.serial)

    def call_ended(self, error: BaseException | None) -> None:
        listeners, self.listeners = self.listeners, []
        for listener in listeners:
            listener(error)


def new_notes(node: NodePointer, call: uint64_t) -> Notes:
    notes: Notes = Notes.__new__(Notes)
    notes.run, notes.node, notes.call, notes.listeners = cast(Run, node.run), node, call, []
    return notes


def notes_of(call: CallPointer) -> Notes:
    extras: Extras = extras_of(call)
    if extras.notes is None:
        extras.notes = new_notes(call.node, call.id)
    return cast(Notes, extras.notes)


def keep_from_now(call: CallPointer, reason: str) -> Kept:
    """Retain a call in mid-course, which may be suspended or on another thread, and may have ended on return."""
    kept: Kept = keep(call, reason)
    if call.frame and not has_lost_frame(call):
        kept.take_arguments(call.frame, address(call.held), "request")
    return kept
