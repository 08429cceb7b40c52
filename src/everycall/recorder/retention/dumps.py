# cython: binding=False
"""Save the tape when something triggers it, within each trigger's rate limit, and save the raw stream."""

from __future__ import annotations

import cython
from cython import NULL
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.monitor.calls import table
from cython.cimports.everycall.recorder.monitor.clock import now, wall
from cython.cimports.everycall.recorder.monitor.structs import CallPointer, NodePointer
from cython.cimports.everycall.recorder.runs import Batch, Record, Run, session
from cython.cimports.libc.stdint import int64_t, uint64_t

from everycall.evidence.tape import Tape
from everycall.recorder.monitor.tape import Reel, oldest_instant, to_stored_form

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

HOUR = 3600 * 10**9
# Each may come to hold a copy of the whole tape.
MOST_UNSAVED = 8

interval = 0
most_each_hour = 0
unsaved: set[Reel] = set()
recent: dict[str, list[int]] = {}
raw_reel: Reel | None = None
raw_until = raw_lost = 0


def reset(dump_interval: float, dumps_per_hour: int, raw: bool) -> None:
    global interval, most_each_hour, raw_reel, raw_until, raw_lost
    interval, most_each_hour = int(dump_interval * 1e9), dumps_per_hour
    raw_reel, raw_until, raw_lost = Reel(True) if raw else None, now(), 0
    recent.clear()
    unsaved.clear()


@cython.cclass
class Dump(Record):
    id: str
    trigger: str
    node: NodePointer
    call: uint64_t
    reel: Any
    is_raw: cython.bint
    saved: cython.bint
    epoch: int64_t
    since: int64_t
    until: int64_t
    events: int64_t
    incomplete_reasons: list[str]

    def __init__(self, run: Run, trigger: str, reel: Reel, since: int64_t) -> None:
        table.last_id += 1
        self.run, self.id, self.trigger, self.reel = run, f"d{session.id}-{table.last_id}", trigger, reel
        self.is_raw, self.since, self.until, self.incomplete_reasons = reel is raw_reel, since, now(), []
        # The pieces of the raw stream share one reading of the wall clock, so durations across them are exact.
        self.epoch = session.main.started_at - session.main.born if self.is_raw else wall(0)
        self.settle()

    def __dealloc__(self) -> None:
        if self.reel is not None and not self.is_raw and unsaved is not None:
            self.reel.close()
            unsaved.discard(self.reel)

    def pieces(self) -> Iterator[Any]:
        # The raw stream stops at what it has now, as the program may add to it faster than it is saved.
        left = self.reel.unread() + 1
        while (left or not self.is_raw) and (records := self.reel.take()) is not None:
            run_ids, events = to_stored_form(records, self.epoch)
            self.events += events
            left -= 1
            yield Tape(run_ids, records)

    @cython.ccall
    def prepare(self, batch: Batch) -> None:
        try:
            batch.spool.save_dump(self.id, self.pieces())
            self.saved = True
        except OSError:
            count_issue(self.run, "profiler", "tape_dump", "write_failed")

    @cython.ccall
    def fact(self, batch: Batch) -> object:
        if not self.saved or not self.events:
            return None
        return batch.facts.Dump(
            self.id,
            self.run.id,
            batch.revision_id,
            "raw" if self.is_raw else "tape",
            self.trigger,
            self.node.id if self.node else None,
            self.call if self.node else None,
            self.epoch + self.since,
            self.epoch + self.until,
            self.events,
            self.incomplete_reasons,
        )


def trigger_dump(run: Run, trigger: str, call: CallPointer) -> None:
    at: int64_t = now()
    times = recent.setdefault(trigger, [])
    while times and at - times[0] >= HOUR:
        del times[0]
    if len(times) >= most_each_hour or (times and at - times[-1] < interval) or len(unsaved) >= MOST_UNSAVED:
        run.dumps_suppressed += 1
        run.changed()
        return
    times.append(at)
    reel, oldest = Reel(False), oldest_instant()
    unsaved.add(reel)
    dump: Dump = Dump(run, trigger, reel, session.main.born if oldest is None else oldest)
    if call:
        dump.node, dump.call = call.node, call.id
        if dump.since > call.born:
            dump.incomplete_reasons.append("older_events_overwritten")
    if oldest is not None:  # the next events overwrite what the dump needs
        session.wake_writer()


def dump_on_request(run: Run) -> None:
    trigger_dump(run, "manual", NULL)


def queue_raw_stream() -> None:
    global raw_until, raw_lost
    if raw_reel is None:
        return
    if raw_reel.unread():
        dump: Dump = Dump(session.main, "policy", raw_reel, raw_until)
        raw_until = dump.until
    if raw_reel.lost > raw_lost:
        count_issue(None, "profiler", "raw_stream", "records_dropped", raw_reel.lost - raw_lost)
        raw_lost = raw_reel.lost
