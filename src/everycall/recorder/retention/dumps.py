# cython: binding=False
"""Save the tape when something triggers it, within each trigger's rate limit."""

from __future__ import annotations

import cython
from cython import NULL
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.monitor.calls import table
from cython.cimports.everycall.recorder.monitor.clock import now, wall
from cython.cimports.everycall.recorder.monitor.structs import CallPointer, NodePointer
from cython.cimports.everycall.recorder.monitor.tape import ring
from cython.cimports.everycall.recorder.runs import Batch, Record, Run, session
from cython.cimports.libc.stdint import int64_t, uint64_t

from everycall.recorder.monitor.tape import copy_ring, take_raw_pieces, to_stored_form

HOUR = 3600 * 10**9
MOST_UNSAVED_BYTES = 24 << 20

interval = 0
most_each_hour = 0
unsaved_bytes = 0
recent: dict[str, list[int]] = {}


def reset(dump_interval: float, dumps_per_hour: int) -> None:
    global interval, most_each_hour, unsaved_bytes
    interval, most_each_hour, unsaved_bytes = int(dump_interval * 1e9), dumps_per_hour, 0
    recent.clear()


@cython.cclass
class Dump(Record):
    id: str
    source: str
    trigger: str
    node: NodePointer
    call: uint64_t
    taken: int64_t
    records: object
    from_the_start: cython.bint
    incomplete_reasons: list[str]
    extent: object

    def __init__(self, run: Run, source: str, trigger: str, records: bytearray) -> None:
        global unsaved_bytes
        table.last_id += 1
        self.run, self.id, self.source, self.trigger = run, f"d{session.id}-{table.last_id}", source, trigger
        self.records, self.incomplete_reasons, self.taken = records, [], now()
        unsaved_bytes += len(records)
        self.settle()

    def __dealloc__(self) -> None:
        global unsaved_bytes
        if self.records is not None and unsaved_bytes:
            unsaved_bytes -= len(self.records)  # type: ignore[arg-type]

    @cython.ccall
    def prepare(self, batch: Batch) -> None:
        from everycall.evidence.tape import Tape

        # The pieces of the raw stream share one reading of the wall clock, so durations across them are exact.
        epoch = session.main.started_at - session.main.born if self.source == "raw" else wall(0)
        run_ids, started_at, ended_at, events = to_stored_form(self.records, epoch)  # type: ignore[arg-type]
        ended_at = max(ended_at, epoch + self.taken)
        try:
            batch.spool.save_dump(self.id, Tape(run_ids, self.records))  # type: ignore[arg-type]
        except OSError:
            count_issue(self.run, "profiler", "tape_dump", "write_failed")
        else:
            self.extent = (session.main.started_at if self.from_the_start else started_at, ended_at, events)

    @cython.ccall
    def fact(self, batch: Batch) -> object:
        if self.extent is None:
            return None
        cause = (self.node.id, self.call) if self.node else (None, None)
        what = (self.id, self.run.id, batch.revision_id, self.source, self.trigger)
        return batch.facts.Dump(*what, *cause, *self.extent, self.incomplete_reasons)  # type: ignore[misc]


def trigger_dump(run: Run, trigger: str, call: CallPointer) -> None:
    at: int64_t = now()
    times = recent.setdefault(trigger, [])
    while times and at - times[0] >= HOUR:
        del times[0]
    if len(times) >= most_each_hour or (times and at - times[-1] < interval) or unsaved_bytes > MOST_UNSAVED_BYTES:
        run.dumps_suppressed += 1
        run.changed()
        return
    times.append(at)
    records, reaches_back = copy_ring(call.born if call else at)
    dump: Dump = Dump(run, "tape", trigger, records)
    dump.from_the_start = not ring.wrapped
    if call:
        dump.node, dump.call = call.node, call.id
    if not reaches_back:
        dump.incomplete_reasons.append("older_events_overwritten")


def dump_on_request(run: Run) -> None:
    trigger_dump(run, "manual", NULL)


def queue_raw_stream() -> None:
    for records in take_raw_pieces():
        Dump(session.main, "raw", "policy", records)
