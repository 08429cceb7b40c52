# cython: binding=False
"""The tape: a fixed ring of structural events, and copies of it in the stored form."""

import cython
from cython import address, cast, p_char, sizeof
from cython.cimports.cpython.bytearray import PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.monitor.calls import table
from cython.cimports.everycall.recorder.monitor.structs import (
    CALL_END,
    CALL_START,
    ENDING,
    FREE,
    PLANTED,
    CallPointer,
    TapePointer,
    TapeRecord,
)
from cython.cimports.everycall.recorder.monitor.tape import fill, ring
from cython.cimports.everycall.recorder.runs import session
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy

FEWEST_RECORDS = 16
MOST_RAW_BYTES = 128 << 20

raw_pieces: list[bytearray] = []


def reset(size: int, raw: bool) -> None:
    count: cython.size_t = max(size // sizeof(TapeRecord), FEWEST_RECORDS)
    free(ring.first)
    ring.first = ring.next = ring.undrained = cast(TapePointer, malloc(count * sizeof(TapeRecord)))
    if not ring.first:
        raise MemoryError
    ring.end, ring.wrapped, ring.raw = ring.first + count, False, raw
    raw_pieces.clear()


def wrap() -> cython.void:
    if ring.raw:
        cut_raw_piece()
    ring.next = ring.undrained = ring.first
    ring.wrapped = True


@cython.cfunc
def cut_raw_piece() -> None:
    count: cython.Py_ssize_t = ring.next - ring.undrained
    if sum(map(len, raw_pieces)) > MOST_RAW_BYTES:
        count_issue(None, "profiler", "raw_stream", "records_dropped", count)
    elif count:
        raw_pieces.append(PyByteArray_FromStringAndSize(cast(p_char, ring.undrained), count * sizeof(TapeRecord)))
    ring.undrained = ring.next


def take_raw_pieces() -> list[bytearray]:
    if ring.raw:
        cut_raw_piece()
    pieces = raw_pieces[:]
    raw_pieces.clear()
    return pieces


def rename_run(number: uint64_t, born: int64_t, change: uint64_t) -> cython.void:
    """Node ids follow the root's name, so mend those that were taped before the run had one."""
    record: TapePointer = ring.next
    while record != ring.first or ring.wrapped:
        record = (ring.end if record == ring.first else record) - 1
        if record == ring.next or record.at < born:
            return
        if record.tag >> 16 == number:
            record.node ^= change


@cython.cfunc
@cython.exceptval(check=False)
def is_open(call: CallPointer) -> cython.bint:
    return call.state not in (FREE, PLANTED, ENDING)


def copy_ring(since: int64_t) -> tuple[bytearray, bool]:
    """The starts of the open calls, then the ring; and whether the ring reaches back to `since`."""
    open_calls: cython.Py_ssize_t = 0
    call: CallPointer = table.allocated
    while call:
        open_calls += is_open(call)
        call = call.next_allocated
    older: cython.Py_ssize_t = ring.end - ring.next if ring.wrapped else 0
    newer: cython.Py_ssize_t = ring.next - ring.first
    copy = PyByteArray_FromStringAndSize(cython.NULL, (open_calls + older + newer) * sizeof(TapeRecord))
    record: TapePointer = cast(TapePointer, PyByteArray_AS_STRING(copy))
    call = table.allocated
    while call:
        if is_open(call):
            fill(record, call, CALL_START, 0, call.born)
            record += 1
        call = call.next_allocated
    memcpy(record, ring.next, older * sizeof(TapeRecord))
    memcpy(record + older, ring.first, newer * sizeof(TapeRecord))
    return copy, not ring.wrapped or ring.next.at <= since


def to_stored_form(records: bytearray, epoch: int64_t) -> tuple[list[str], int, int, int]:
    """Rewrite records in place as `evidence.tape.Tape` has them. Return the run ids, the window and the event count."""
    first: TapePointer = cast(TapePointer, PyByteArray_AS_STRING(records))
    run_indexes: dict[int, int] = {}
    last_at: int64_t = -epoch
    last_call: uint64_t = 0
    last_run: uint64_t = 0
    run_index: uint64_t = 0
    opens: int64_t = 0
    closes: int64_t = first.at
    events: int64_t = 0
    position: cython.size_t
    for position in range(len(records) // sizeof(TapeRecord)):
        record: TapePointer = address(first[position])
        event: cython.int = record.tag & 255
        if record.tag >> 16 != last_run:
            last_run = record.tag >> 16
            run_index = run_indexes.setdefault(last_run, len(run_indexes))
        if event != CALL_START and not opens:
            opens = record.at
        closes = max(closes, record.at)
        events += 2 if event == CALL_END else 1
        record.born = max(record.at - record.born, 0) if event == CALL_END else -1
        record.at, last_at = record.at - last_at, record.at
        record.call, last_call = record.call - last_call, record.call
        record.tag = run_index << 32 | record.tag & 0xFFFF
    return [session.run_id(number) for number in run_indexes], epoch + (opens or closes), epoch + closes, events
