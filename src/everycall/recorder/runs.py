# cython: binding=False
"""Runs, the records that belong to them, and the queue in which both wait for the writer.

They are hidden from the garbage collector, which a backlog would otherwise keep busy. `put_away` breaks their cycles.
"""

from __future__ import annotations

import os

import cython
from cython.cimports.everycall.recorder.monitor.clock import wall
from cython.cimports.everycall.recorder.monitor.functions import Function
from cython.cimports.everycall.recorder.monitor.structs import mix
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.posix.unistd import usleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from everycall.evidence.facts import Fact, Facts

# The writer is woken early at the first size, and the queue is cut back at the second.
BUSY_BACKLOG = cython.declare(cython.Py_ssize_t, 1024)
FULL_BACKLOG = cython.declare(cython.Py_ssize_t, 120_000)
BUSY_BYTES = cython.declare(int64_t, 2 << 20)
RECORDS_BETWEEN_NAPS = cython.declare(cython.int, 64)
NAP_MICROSECONDS = cython.declare(cython.int, 100)


@cython.no_gc
@cython.cclass
class Value:
    """A captured value. It is `pending` until the writer has encoded its snapshot."""

    def __dealloc__(self) -> None:
        if self.size and session is not None:
            session.queued_bytes -= self.size


def absent(state: str) -> Value:
    value: Value = Value.__new__(Value)
    value.state = state
    return value


@cython.no_gc
@cython.cclass
class Run:
    """A run stays in memory until its root has ended, no call is open and nothing holds it for later work."""

    def __init__(self, kind: str, function: Function, parent_id: str | None, born: int64_t) -> None:
        session.last_run += 1
        self.number = session.last_run
        self.id = session.run_id(self.number)
        self.kind, self.function, self.parent_id = kind, function, parent_id
        self.status, self.named = "running", True
        self.born, self.started_at = born, wall(born)
        self.input, self.output = NOT_APPLICABLE, PENDING
        session.runs[self.number] = self

    def changed(self) -> None:
        if not self.queued and not self.over:
            self.queued = True
            session.changed_runs.append(self)

    def hold(self) -> None:
        """Keep the run open for work that may still come, until `release`."""
        self.holds += 1

    def release(self) -> None:
        self.holds -= 1
        if not self.holds:
            self.changed()

    def attach(self, record: Record) -> None:
        """Have a running total settle together with the run."""
        if self.attached is None:
            self.attached: list[Record] = []
        self.attached.append(record)


@cython.cclass
class Batch:
    """The facts of one flush, as the writer gathers them."""

    def __init__(self, facts: Any, encoder: Any, spool: Any, revision_id: str) -> None:
        self.facts, self.encoder, self.spool = facts, encoder, spool
        self.revision_id, self.generation = revision_id, spool.generation
        self.settled: Facts = {}
        self.open: Facts = {}

    def add(self, fact: Fact, settled: cython.bint) -> None:
        tables: dict[type[Fact], list[Fact]] = self.settled if settled else self.open
        rows = tables.get(type(fact))
        if rows is None:
            tables[type(fact)] = [fact]
        else:
            cython.cast(list, rows).append(fact)

    def encode(self, value: Value) -> None:
        if value.snapshot is not None:
            snapshot, value.snapshot = value.snapshot, None
            session.queued_bytes -= value.size
            # The state is `lost` first, in case the encoder fails.
            value.size, value.generation, value.state = 0, self.generation, "lost"
            value.state, value.cid = self.encoder.encode(snapshot)


@cython.no_gc
@cython.cclass
class Record:
    """Something of a run that becomes one fact: written after each change, and for the last time once settled."""

    def changed(self) -> None:
        if not self.queued and not self.over:
            self.queued = True
            session.changed_records.append(self)
            self.run.changed()
            session.backlog_grew()

    def settle(self) -> None:
        self.settled = True
        self.changed()

    def prepare(self, batch: Batch) -> None:
        """Do the slow work, such as encoding values. The program's threads may run meanwhile."""

    def fact(self, batch: Batch) -> Fact | None:
        raise NotImplementedError


@cython.cclass
class Session:
    """This process's runs and queues."""

    def reset(self) -> None:
        """Begin afresh: at start, and in the child of a fork."""
        self.id, self.refusal = os.urandom(8).hex(), None
        self.key = int.from_bytes(os.urandom(8))
        for run in self.runs.values() if self.runs else ():
            cython.cast(Run, run).over = True
            inherited_runs.append(run)
        self.runs: dict[int, Run] = {}
        self.changed_runs: list[Run] = []
        self.changed_records: list[Record] = []
        self.first_run, self.writer_woken = self.last_run + 1, False

    def run_id(self, number: uint64_t) -> str:
        """32 hex digits, as in a W3C trace id. The first is a letter, so the id never reads as a number."""
        digits = cython.declare(cython.char[16])
        alphabet: cython.p_char = b"0123456789abcdef"
        scattered: uint64_t = mix(number ^ self.key)
        position: cython.int
        for position in range(1, 16):
            digits[position] = alphabet[scattered >> 4 * position & 15]
        digits[0] = alphabet[10 + (scattered & 3)]
        return str(digits[:16].decode("ascii")) + self.id

    def backlog_grew(self) -> None:
        size: cython.Py_ssize_t = len(self.changed_records) + len(self.changed_runs)
        if not self.writer_woken and (size > BUSY_BACKLOG or self.queued_bytes > BUSY_BYTES):
            self.writer_woken = True
            self.wake_writer()
        if size > FULL_BACKLOG:
            self.shed(FULL_BACKLOG * 3 // 4)

    def let_writer_catch_up(self) -> cython.void:
        """Hand over the GIL for a moment when the writer is falling behind.

        It would otherwise wait a whole switch interval after each system call, while the program adds thousands of
        runs. This never waits for the writer itself, so a stuck disk costs a record tens of microseconds at most.
        """
        behind: cython.bint = len(self.changed_records) > BUSY_BACKLOG or self.queued_bytes > 2 * BUSY_BYTES
        if behind and not self.stalled:
            self.since_nap += 1
            far_behind = len(self.changed_records) > 3 * BUSY_BACKLOG or self.queued_bytes > 4 * BUSY_BYTES
            if self.since_nap >= (RECORDS_BETWEEN_NAPS // 16 if far_behind else RECORDS_BETWEEN_NAPS):
                self.since_nap = 0
                with cython.nogil:
                    usleep(NAP_MICROSECONDS)


# A forked child's links may still point into the trees of its parent's runs.
inherited_runs: list[Run] = []
session = Session()
NOT_APPLICABLE, NOT_CAPTURED = absent("not_applicable"), absent("not_captured")
PENDING, LOST = absent("pending"), absent("lost")


def current_session() -> Any:
    """The session, for modules that are not compiled. Its attributes are in the .pxd, where mypy cannot see them."""
    return session
