# cython: binding=False
"""A retained call."""

from __future__ import annotations

import cython
from cython import cast
from cython.cimports.everycall.recorder.monitor.calls import Extras, extras_of
from cython.cimports.everycall.recorder.monitor.clock import wall
from cython.cimports.everycall.recorder.monitor.functions import Function, Site
from cython.cimports.everycall.recorder.monitor.interpreter import FramePointer
from cython.cimports.everycall.recorder.monitor.structs import (
    ERRORED,
    NO_INPUTS,
    SUCCEEDED,
    SYNTHETIC,
    CallPointer,
    HeldPointer,
    NodePointer,
)
from cython.cimports.everycall.recorder.monitor.threads import LogicalThread, thread_of
from cython.cimports.everycall.recorder.monitor.tree import touch
from cython.cimports.everycall.recorder.retention.arguments import at_their_defaults, read_arguments
from cython.cimports.everycall.recorder.retention.captured import capture_arguments
from cython.cimports.everycall.recorder.runs import (
    LOST,
    NOT_APPLICABLE,
    NOT_CAPTURED,
    PENDING,
    Batch,
    Record,
    Run,
    Value,
    session,
)
from cython.cimports.libc.stdint import int64_t, uint64_t

from everycall.recorder.retention.omitted import given_at

# Shared, as most retained calls are roots and nothing else.
ROOT_ONLY = cython.declare(tuple, ("root",))
NOTHING = cython.declare(list, [])
STATUSES = cython.declare(tuple, ("succeeded", "failed", "cancelled", "exited"))


@cython.no_gc
@cython.cclass
class Kept(Record):
    def add_reason(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons: tuple[str, ...] = ROOT_ONLY if reason is ROOT_ONLY[0] else (*self.reasons, reason)
            self.changed()

    def take_arguments(self, frame: FramePointer, held: HeldPointer, taken_at: str) -> None:
        """Read the arguments, unless they have been, or may not be. Those shed at entry are tried again at the end."""
        again: cython.bint = self.arguments is LOST and taken_at == "end"
        if (again or self.arguments is NOT_CAPTURED) and not self.withheld & NO_INPUTS and self.function.code:
            values = read_arguments(frame, self.function, held)
            self.omitted: list[str] | None = at_their_defaults(frame, self.function, values) or NOTHING
            self.taken_at = taken_at
            self.arguments: Value = capture_arguments(self.run, self.function.parameters, values, taken_at == "end")
            self.run.values_lost -= again
            if again and self.call == self.run.root_call:
                self.run.input = self.arguments
            self.changed()

    def end(self, ending: cython.int, at: int64_t, duration: int64_t) -> None:
        self.status, self.duration = STATUSES[ending], duration
        self.ended_at = self.started_at + at - self.born
        self.result = NOT_CAPTURED if ending == SUCCEEDED and not self.function.traits & SYNTHETIC else NOT_APPLICABLE
        if self.error is PENDING:
            self.error: Value = NOT_CAPTURED if ending == ERRORED else NOT_APPLICABLE
        self.changed()

    def prepare(self, batch: Batch) -> None:
        batch.encode(self.arguments)
        batch.encode(self.result)
        batch.encode(self.error)
        if self.omitted:
            given = None if self.site is None else given_at(self.site, self.function.code, session.main.started_at)
            self.omitted = None if given is None else [name for name in self.omitted if name not in given]

    def fact(self, batch: Batch) -> object:
        running: cython.bint = not self.ended_at
        return batch.facts.Call(
            self.run.id,
            batch.revision_id,
            self.call,
            self.parent_call if self.parent_call else None,
            self.node.id,
            self.thread,
            cast(Function, self.node.function).id,
            cast(Site, self.node.site).id if self.node.site else None,
            self.started_at,
            None if running else self.ended_at,
            None if running else self.duration,
            self.status,
            self.reasons,
            self.arguments.state,
            self.arguments.cid,
            self.result.state,
            self.result.cid,
            self.error.state,
            self.error.cid,
            oldest_generation(batch, self.arguments, self.result, self.error),
            self.taken_at,
            self.omitted,
            self.error_number if self.error_number else None,
            self.error_type,
        )


def oldest_generation(batch: Batch, one: Value, other: Value, third: Value) -> int64_t:
    return min(
        batch.generation if one.cid is None else one.generation,
        batch.generation if other.cid is None else other.generation,
        batch.generation if third.cid is None else third.generation,
    )


def new_kept(
    node: NodePointer,
    function: Function,
    traits: cython.int,
    call: uint64_t,
    parent_call: uint64_t,
    thread: uint64_t,
    born: int64_t,
) -> Kept:
    kept: Kept = Kept.__new__(Kept)
    kept.run, kept.node, kept.function, kept.withheld = cast(Run, node.run), node, function, traits
    kept.call, kept.parent_call, kept.thread, kept.born = call, parent_call, thread, born
    kept.started_at = kept.run.started_at if born == kept.run.born else wall(born)
    kept.status, kept.reasons = "running", ()
    kept.arguments = NOT_APPLICABLE if function.traits & SYNTHETIC else NOT_CAPTURED
    kept.result = kept.error = PENDING
    if node.site and not node.folded:
        kept.site = cast(Site, node.site)
    node.selected += 1
    kept.run.calls_retained += 1
    touch(node)
    return kept


def kept_of(call: CallPointer) -> Kept:
    return cast(Kept, cast(Extras, call.extras).kept) if call.extras else None  # type: ignore[return-value]


def keep(call: CallPointer, reason: str) -> Kept:
    """Retain a live call, or add a reason to one that is retained."""
    kept: Kept = kept_of(call)
    if kept is None:
        kept = new_kept(
            call.node, cast(Function, call.function), call.traits, call.id, call.anchor, call.thread, call.born
        )
        extras_of(call).kept, call.anchor = kept, call.id
        thread: LogicalThread = thread_of(call)
        if thread is not None:
            thread.retain()
    kept.add_reason(reason)
    return kept
