# cython: binding=False
"""Bound the queue for the writer when the store refuses writes or cannot keep up."""

from __future__ import annotations

import cython
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.monitor.structs import CANCELLED, ERRORED, EXITED, SUCCEEDED, NodePointer
from cython.cimports.everycall.recorder.monitor.tree import put_away
from cython.cimports.everycall.recorder.runs import Record, Run, session
from cython.cimports.libc.stdint import int64_t


def shed(most: cython.Py_ssize_t) -> None:
    """Cut the queue down to a size, by dropping what was never written: successful runs first, failures last."""
    run: Run
    record: Record
    for failures_too in (False, True):
        excess: cython.Py_ssize_t = len(session.changed_records) + len(session.changed_runs) - most
        dropped_runs: int64_t = 0
        for run in session.changed_runs:
            if excess > 0 and not run.written and (failures_too or not run.failing) and is_idle(run):
                excess -= 1 + run.calls_retained
                dropped_runs += 1
                put_away(run)
        losers = []
        for record in session.changed_records:
            if record.run.over:
                record.over = True
            elif excess > 0 and record.settled and not record.written and (failures_too or not record.run.failing):
                excess -= 1
                record.over = True
                losers.append(record.run)
        session.changed_runs = [run for run in session.changed_runs if not run.over]
        session.changed_records = [record for record in session.changed_records if not record.over]
        for run in losers:
            run.records_lost += 1
            count_issue(run, "profiler", "structure", "records_dropped")
        if dropped_runs:
            count_issue(None, "profiler", "structure", "runs_dropped", dropped_runs)


@cython.cfunc
def is_idle(run: Run) -> cython.bint:
    open_calls: int64_t = 0
    node: NodePointer = run.nodes
    while node:
        open_calls += node.started - node.ended[SUCCEEDED] - node.ended[ERRORED] - node.ended[CANCELLED]
        open_calls -= node.ended[EXITED]
        node = node.next_in_run
    return not open_calls and not run.holds
