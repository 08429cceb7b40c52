# cython: binding=False
"""The tape: a fixed ring of structural events, and the dumps that save it, within each trigger's rate limit.

Saving the tape copies nothing at first, as that would stall the program and double the tape's memory. The writer
reads the ring in place, and the program copies out only the stretches that it is about to overwrite unread.
"""

from __future__ import annotations

import cython
from cython import NULL, address, cast, p_char, sizeof
from cython.cimports.cpython.bytearray import PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cython.cimports.everycall.recorder.core.calls import table
from cython.cimports.everycall.recorder.core.state import Batch, Record, Run, count_issue, session
from cython.cimports.everycall.recorder.core.structs import (
    CALL_END,
    CALL_START,
    ENDING,
    FREE,
    THREAD_BASE,
    CallPointer,
    NodePointer,
    TapePointer,
    TapeRecord,
)
from cython.cimports.everycall.recorder.core.tape import fill, ring
from cython.cimports.everycall.recorder.platform.clock import now, wall
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.stdlib import free, malloc

from everycall.evidence import facts
from everycall.evidence.tape import Tape

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


STRETCH = cython.declare(int64_t, 8192)
FEWEST_RECORDS = 16
MOST_RESCUED_PIECES = cython.declare(cython.Py_ssize_t, 512)
ENDLESS = cython.declare(int64_t, 1 << 62)

readers = cython.declare(list, [])


def reset() -> None:
    size = session.settings.tape_size
    ring.size, ring.laps = max(size // sizeof(TapeRecord), FEWEST_RECORDS), 0
    free(ring.first)
    ring.first = ring.next = cast(TapePointer, malloc(ring.size * sizeof(TapeRecord)))
    if not ring.first:
        raise MemoryError
    ring.stop = ring.first + min(STRETCH, ring.size)
    readers.clear()
    recent.clear()
    unsaved.clear()
    session.raw_reader, session.raw_until, session.raw_lost = (
        TapeReader(True) if session.settings.raw else None,
        now(),
        0,
    )


@cython.cfunc
@cython.exceptval(check=False)
def position_of(record: TapePointer) -> int64_t:
    """Positions count every record since the start."""
    return ring.laps * ring.size + (record - ring.first)


def next_stretch() -> cython.void:
    if ring.next == ring.first + ring.size:
        ring.next, ring.laps = ring.first, ring.laps + 1
    ring.stop = ring.first + min(ring.next - ring.first + STRETCH, ring.size)
    for reader in readers:
        cast(TapeReader, reader).rescue(position_of(ring.stop) - ring.size)


@cython.cclass
class TapeReader:
    """A reader of all that the ring holds now, after the starts of the open calls. An `endless` one never stops."""

    def __init__(self, endless: cython.bint) -> None:
        self.end = ENDLESS if endless else position_of(ring.next)
        self.position = max(position_of(ring.next) - ring.size, 0)
        self.rescued: list[bytearray] = [] if endless else [starts_of_open_calls()]
        self.rescue(position_of(ring.stop) - ring.size)
        readers.append(self)

    def rescue(self, until: int64_t) -> None:
        while self.position < min(until, self.end):
            piece = self.cut(until)
            if self.end != ENDLESS or len(self.rescued) < MOST_RESCUED_PIECES:
                self.rescued.append(piece)
            else:
                self.lost += len(piece) // sizeof(TapeRecord)

    def cut(self, until: int64_t) -> Any:
        start: int64_t = self.position % ring.size
        count: int64_t = min(until - self.position, self.end - self.position, ring.size - start, STRETCH)
        self.position += count
        return PyByteArray_FromStringAndSize(cast(p_char, ring.first + start), count * sizeof(TapeRecord))

    def take(self) -> bytearray | None:
        """The next records, oldest first, or None when there are none for now."""
        if self.rescued:
            return self.rescued.pop(0)
        return self.cut(position_of(ring.next)) if self.position < min(position_of(ring.next), self.end) else None

    def unread(self) -> int:
        """How many pieces, at least, `take` has to give."""
        return len(self.rescued) + (min(position_of(ring.next), self.end) - self.position + STRETCH - 1) // STRETCH

    def close(self) -> None:
        if self in readers:
            readers.remove(self)


def oldest_instant() -> int | None:
    """When the oldest record that the ring still holds was made, or None if it has lost none."""
    return ring.next.at if ring.laps else None


def rename_run(number: uint64_t, born: int64_t, change: uint64_t) -> cython.void:
    """Node ids follow the root's name, so mend those that were taped before the run had one."""
    position: int64_t = position_of(ring.next) - 1
    while position >= max(position_of(ring.next) - ring.size, 0):
        record: TapePointer = ring.first + position % ring.size
        if record.at < born:
            return
        if record.tag >> 16 == number:
            record.node ^= change
        position -= 1


@cython.cfunc
def starts_of_open_calls() -> object:
    records = bytearray()
    record = cython.declare(TapeRecord)
    call: CallPointer = table.allocated
    while call:
        if call.state not in (FREE, THREAD_BASE, ENDING):
            fill(address(record), call, CALL_START, 0, call.born)
            records += cast(p_char, address(record))[: sizeof(TapeRecord)]
        call = call.next_allocated
    return records


def to_stored_form(records: bytearray, epoch: int64_t) -> tuple[list[str], int]:
    """Rewrite records in place as `evidence.tape.Tape` has them. Return the run ids and the number of events."""
    first: TapePointer = cast(TapePointer, PyByteArray_AS_STRING(records))
    run_indexes: dict[int, int] = {}
    last_at: int64_t = -epoch
    last_call: uint64_t = 0
    last_run: uint64_t = 0
    run_index: uint64_t = 0
    events: int64_t = 0
    position: cython.size_t
    for position in range(len(records) // sizeof(TapeRecord)):
        record: TapePointer = first + position
        ends_call: cython.bint = record.tag & 255 == CALL_END
        if record.tag >> 16 != last_run:
            last_run = record.tag >> 16
            run_index = run_indexes.setdefault(last_run, len(run_indexes))
        events += 1 + ends_call
        record.born = max(record.at - record.born, 0) if ends_call else -1
        record.at, last_at = record.at - last_at, record.at
        record.call, last_call = record.call - last_call, record.call
        record.tag = run_index << 32 | record.tag & 0xFFFF
    return [session.run_id(number) for number in run_indexes], events


HOUR = 3600 * 10**9
# Each may come to hold a copy of the whole tape.
MOST_UNSAVED = 8

unsaved: set[TapeReader] = set()
recent: dict[str, list[int]] = {}


@cython.cclass
class Dump(Record):
    id: str
    trigger: str
    node: NodePointer
    call: uint64_t
    reader: Any
    is_raw: cython.bint
    saved: cython.bint
    epoch: int64_t
    since: int64_t
    until: int64_t
    events: int64_t
    incomplete_reasons: list[str]

    def __init__(self, run: Run, trigger: str, reader: TapeReader, since: int64_t) -> None:
        table.last_id += 1
        self.run, self.id, self.trigger, self.reader = run, f"d{session.id}-{table.last_id}", trigger, reader
        self.is_raw, self.since, self.until, self.incomplete_reasons = reader is session.raw_reader, since, now(), []
        # The pieces of the raw stream share one reading of the wall clock, so durations across them are exact.
        self.epoch = session.main.started_at - session.main.born if self.is_raw else wall(0)
        self.settle()

    def __dealloc__(self) -> None:
        if self.reader is not None and not self.is_raw and unsaved is not None:
            self.reader.close()
            unsaved.discard(self.reader)

    def pieces(self) -> Iterator[Any]:
        # The raw stream stops at what it has now, as the program may add to it faster than it is saved.
        left = self.reader.unread() + 1
        while (left or not self.is_raw) and (records := self.reader.take()) is not None:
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
        return facts.Dump(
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
    too_soon = times and at - times[-1] < session.settings.dump_interval * 1e9
    if too_soon or len(times) >= session.settings.dumps_per_hour or len(unsaved) >= MOST_UNSAVED:
        run.dumps_suppressed += 1
        run.changed()
        return
    times.append(at)
    reader, oldest = TapeReader(False), oldest_instant()
    unsaved.add(reader)
    dump: Dump = Dump(run, trigger, reader, session.main.born if oldest is None else oldest)
    if call:
        dump.node, dump.call = call.node, call.id
        if dump.since > call.born:
            dump.incomplete_reasons.append("older_events_overwritten")
    if oldest is not None:  # the next events overwrite what the dump needs
        session.wake_writer()


def dump_on_request(run: Run) -> None:
    trigger_dump(run, "manual", NULL)


def queue_raw_stream() -> None:
    if session.raw_reader is None:
        return
    if session.raw_reader.unread():
        dump: Dump = Dump(session.main, "policy", session.raw_reader, session.raw_until)
        session.raw_until = dump.until
    if session.raw_reader.lost > session.raw_lost:
        count_issue(None, "profiler", "raw_stream", "records_dropped", session.raw_reader.lost - session.raw_lost)
        session.raw_lost = session.raw_reader.lost
