# cython: binding=False
"""Count logical threads, and retain some. A thread begins and ends with its first call."""

from __future__ import annotations

import cython
from cython import cast
from cython.cimports.everycall.recorder.monitor.calls import Extras, extras_of, parent_of, table
from cython.cimports.everycall.recorder.monitor.clock import wall
from cython.cimports.everycall.recorder.monitor.links import TASK_LINK, Link
from cython.cimports.everycall.recorder.monitor.structs import (
    EXITED,
    FIRST_ENDING_STATUS,
    SPAWN,
    SUCCEEDED,
    THREAD_END,
    CallPointer,
)
from cython.cimports.everycall.recorder.monitor.tape import tape
from cython.cimports.everycall.recorder.monitor.tree import touch
from cython.cimports.everycall.recorder.runs import Batch, Record
from cython.cimports.libc.stdint import int64_t

from everycall.recorder.monitor.links import current_task

KEPT_OF_AN_EDGE = cython.declare(cython.int, 8)
STATUSES = cython.declare(tuple, ("completed", "errored", "cancelled"))


@cython.no_gc
@cython.cclass
class LogicalThread(Record):
    def retain(self) -> None:
        if not self.retained and not self.run.over:
            self.retained, self.started_at = True, wall(self.born)
            self.node.threads_retained += 1
            touch(self.node)
            self.changed()

    def prepare(self, batch: Batch) -> None:
        if self.name is not None and not self.written:
            self.name: object = batch.encoder.scrub(self.name)

    def fact(self, batch: Batch) -> object:
        return batch.facts.Thread(
            self.run.id,
            batch.revision_id,
            self.number,
            self.parent_thread,
            self.node.id,
            self.name,
            self.parent_call or None,
            self.first_call,
            self.status,
            self.started_at,
            self.started_at + self.ended - self.born if self.settled else None,
        )


def join_thread(call: CallPointer, link: Link) -> None:
    """Put a call that has no caller on its link's thread, which begins now if this is its first."""
    extras: Extras = extras_of(call)
    extras.link = link
    thread: LogicalThread = link.thread
    if thread is not None:
        call.thread = thread.number
        return
    thread = link.thread = LogicalThread.__new__(LogicalThread)
    table.last_id += 1
    call.thread = thread.number = table.last_id
    thread.run, thread.node, thread.status, thread.name = link.run, call.node, "running", link.name
    thread.parent_thread, thread.parent_call = link.parent_thread, link.anchor
    thread.first_call, thread.born = call.id, call.born
    extras.begins_thread = True
    link.run.threads_total += 1
    call.node.threads_spawned += 1
    tape(call, SPAWN, 0, call.born)
    if call.node.threads_spawned <= KEPT_OF_AN_EDGE:
        if link.kind == TASK_LINK and (task := current_task()) is not None:
            thread.name = task.get_name()
        thread.retain()


def end_thread(call: CallPointer, ending: cython.int, at: int64_t) -> None:
    thread: LogicalThread = thread_of(call)
    tape(call, THREAD_END, FIRST_ENDING_STATUS + ending, at)
    if ending == EXITED:
        ending = SUCCEEDED
    call.node.threads_ended[ending] += 1
    thread.status, thread.ended, thread.settled = STATUSES[ending], at, True
    if ending != SUCCEEDED:
        call.node.threads_unwell += 1
        if call.node.threads_unwell <= KEPT_OF_AN_EDGE:
            thread.retain()
    if thread.retained:
        thread.changed()


def thread_of(call: CallPointer) -> LogicalThread:
    """The spawned thread that the call is on, if any."""
    while call and call.thread:
        if call.extras and cast(Extras, call.extras).link is not None:
            return cast(LogicalThread, cast(Link, cast(Extras, call.extras).link).thread)
        call = parent_of(call)
    return None  # type: ignore[return-value]
