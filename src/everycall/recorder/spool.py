"""One process's way into the store: it appends to a journal and seals it. Only the writer's thread uses it."""

import errno
import os
import time
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec

from everycall.evidence import columns, frames, layout, locks, sealed, signals, tally, tombstones
from everycall.evidence.facts import DICTIONARY, Fact, Facts, Feedback, Revision
from everycall.evidence.journal import Entry, Journal, OpenFacts, Start
from everycall.evidence.tape import Tape
from everycall.recorder.known import KnownIds

if TYPE_CHECKING:
    from everycall.settings import Settings

SECOND = 10**9
JOURNAL_BYTES = 2 << 20
JOURNAL_AGE = 300 * SECOND
JOURNAL_AGE_WHEN_UPLOADING = SECOND
GENERATION_BYTES = 64 << 20
SMALLEST_SHARE = 4 << 10
GENERATION_NODES = 100_000
GENERATION_AGE = 3600 * SECOND
GENERATION_AGE_WITH_REFUSED_CONTENT = 60 * SECOND
RETRY_AFTER = SECOND

_generation_of = attrgetter("generation")


class Spool:
    """`generation` changes only in `tick`. Nodes appended after that must not rely on any appended before.

    When `uploading`, it seals every second, and each segment ends with a checkpoint of the open facts.
    """

    def __init__(self, settings: "Settings", session_id: str, revision_id: str, *, uploading: bool = False) -> None:
        self.generation = 0
        self._directory = settings.store
        self._session = session_id
        self._revision = revision_id
        self._uploading = uploading
        self._budget = settings.max_store_size
        ages = [settings.keep_content, *settings.keep_content_by_tenant.values()]
        self._generation_age = min(
            [GENERATION_AGE, *(max(SECOND, age * SECOND // 4) for age in ages if age is not None)]
        )
        self._journal_age = JOURNAL_AGE_WHEN_UPLOADING if self._uploading else JOURNAL_AGE

        self._clock = 0
        self._generation_starts = [self._now()]
        self._content_bytes = self._content_nodes = 0
        self._open = OpenFacts()
        self._unwritten_dictionary: Facts = {}
        self._denied: set[str] = set()
        self._unsealed: list[str] = []
        self._sequence = self._retry_at = 0
        self._descriptor: int | None = None
        self._behind = self._generation_spoilt = self._dump_wanted = self._erasure_wanted = self._detached = False
        self._holds_refused = False
        self._signals_read = signals.length(self._directory)
        self._attach()

    def knows(self, table: type[Fact], identifier: object) -> bool:
        """Whether the revision's dictionary holds this id. It may wrongly say no."""
        return self._known.has(table, identifier)

    def append(self, settled: Facts, open: Facts, nodes: list[sealed.Node]) -> None:
        """Write one flush, all or nothing.

        After an OSError the settled facts and the nodes are not in the store, and the next `tick` starts a
        generation. Changes to open facts, and dictionary facts, are kept and go out with the next flush.
        """
        settled = {table: rows for table, rows in settled.items() if rows}
        self._note_dictionary({table: settled.pop(table) for table in DICTIONARY if table in settled})
        settled, open, refused = self._without_erased(settled, open)
        self._open.update(open)
        closed = self._open.settle(settled)
        entry = self._entry(settled, self._open.facts() if self._behind else open, replaces_open=self._behind)
        entry.closed, entry.content = closed, sealed.chunks(nodes)
        entry.holds_refused = refused and bool(nodes)
        entry.dictionary = _batch(self._unwritten_dictionary)
        self._holds_refused |= entry.holds_refused
        try:
            self._write(msgspec.msgpack.encode(entry))
        except OSError:
            self._behind = True
            self._generation_spoilt |= bool(nodes)
            raise
        self._behind = False
        self._unwritten_dictionary = {}
        self._content_nodes += len(nodes)
        self._content_bytes += sum(len(body) for _, body in entry.content)

    def save_dump(self, dump_id: str, tape: Tape) -> None:
        now = self._now()
        header = sealed.Header([self._session], now, now, now, self._sequence)
        data = sealed.encode_dump(header, tombstones.without_runs(tape, self._denied))
        layout.publish(self._directory, f"{dump_id}.dump", data, self._session)
        tally.add(self._directory, len(data))

    def tick(self) -> bool:
        """Seal the journal if that is due, and say whether it was sealed. What the disk refuses is tried again."""
        now = self._now()
        if now < self._retry_at:
            return False
        try:
            if self._detached:
                self._reattach()
            self._read_signals()
            if self._erasure_wanted:
                self._deny(tombstones.denied_runs(self._directory))
            if self._generation_is_over(now) or self._journal_is_over(now):
                self._rotate(new_generation=self._generation_is_over(now))
            elif self._behind:
                self.append({}, {}, [])
            return self._seal(self._open.facts() if self._uploading and self._unsealed else None)
        except OSError as error:
            self._detached |= isinstance(error, FileNotFoundError)
            self._retry_at = now + RETRY_AFTER
            return False
        finally:
            # A full disk must not leave later values resting on nodes that it refused.
            if self._generation_spoilt:
                self._start_generation()

    def dump_requested(self) -> bool:
        """True once for each `everycall dump`."""
        self._read_signals()
        wanted, self._dump_wanted = self._dump_wanted, False
        return wanted

    def sync(self) -> None:
        """Make all that was appended survive a power cut."""
        for name in (*self._unsealed, self._name):
            layout.sync(layout.path(self._directory, name))
        layout.sync(f"{self._directory}/{layout.LIVE}")

    def close(self) -> None:
        """Seal everything, settling what is still open as it stands. What the disk refuses is left for upkeep."""
        if self._descriptor is None:
            return
        try:
            if self._behind:
                self.append({}, {}, [])
            self._seal(None)
            self._read_journal(self._name).seal(self._directory, also=self._open.facts())
            layout.remove(layout.path(self._directory, f"{self._session}.lock"))
        except OSError:
            pass
        finally:
            self.forsake()

    def forsake(self) -> None:
        """Let go of the store and write nothing. In a forked child, the parent keeps its lock."""
        self._close_journal()
        self._lock.release()

    def _attach(self) -> None:
        layout.create(self._directory)
        ledger = f"{self._directory}/{layout.LEDGER}"
        if os.path.exists(ledger):
            frames.Reader(layout.read(ledger))  # refuses a newer format
        lock = locks.acquire(layout.path(self._directory, f"{self._session}.lock"), wait=1)
        if lock is None:
            raise frames.StoreError(f"Another process is recording as {self._session}. Start this one again.")
        self._lock = lock
        try:
            self._begin_journal()
            self._known = KnownIds(self._directory, self._revision)
        except BaseException:
            self.forsake()
            raise

    def _reattach(self) -> None:
        """Carry on after the store was deleted, or the program closed our descriptors."""
        self.forsake()
        self._start_generation()
        self._unsealed = [
            name for name in (*self._unsealed, self._name) if os.path.exists(layout.path(self._directory, name))
        ]
        self._signals_read = min(self._signals_read, signals.length(self._directory))
        known = self._known
        self._attach()
        if not self._known.has(Revision, self._revision):
            self._note_dictionary(known.facts())
            self._behind = True
        self._detached = False

    def _note_dictionary(self, facts: Facts) -> None:
        if facts:
            self._known.add(columns.encode_facts(facts))
        for table, rows in facts.items():
            self._unwritten_dictionary.setdefault(table, []).extend(rows)

    def _now(self) -> int:
        """Files are related by their times, so these never repeat or go back."""
        self._clock = max(self._clock + 1, time.time_ns())
        return self._clock

    def _entry(self, settled: Facts, open: Facts, *, replaces_open: bool) -> Entry:
        valued = [rows for table, rows in settled.items() if table.VALUES]
        oldest = min([self.generation, *(min(map(_generation_of, rows)) for rows in valued)]) if self.generation else 0
        since = self._generation_starts[oldest]
        return Entry(
            self._now(), since, _batch(settled), None, _batch(open), replaces_open, [], [], Feedback in settled, False
        )

    def _write(self, payload: bytes) -> None:
        descriptor = self._descriptor
        if descriptor is None or not locks.is_open(descriptor, self._identity, linked=True):
            self._detached = True
            raise OSError(errno.ESTALE, "The journal was deleted or closed", self._directory)
        data = frames.frame(frames.ENTRY, payload, self._size)
        try:
            layout.write_at(descriptor, data, self._size)
        except OSError:
            os.ftruncate(descriptor, self._size)
            raise
        self._size += len(data)

    def _begin_journal(self) -> None:
        self._share_budget()
        start = Start(self._revision, self._generation_starts[-1], self._now(), self._signals_read)
        entry = self._entry({}, self._open.facts(), replaces_open=True)
        data = frames.assemble(
            zip((frames.HEADER, frames.ENTRY), map(msgspec.msgpack.encode, (start, entry)), strict=True)
        )
        name = f"{self._session}.{self._sequence}.journal"
        layout.publish(self._directory, name, data, self._session, durable=False)
        try:
            descriptor = os.open(layout.path(self._directory, name), os.O_WRONLY)
        except OSError:
            layout.remove(layout.path(self._directory, name))
            raise
        self._close_journal()
        self._descriptor, self._identity = descriptor, os.fstat(descriptor)
        self._name, self._start = name, start
        self._size = self._starting_size = len(data)
        self._sequence += 1

    def _share_budget(self) -> None:
        """Upkeep cannot touch journals or current generations, so those of all processes stay small beside the budget."""
        share = self._budget // max(2, len(layout.journal_names(self._directory)))
        self._journal_bytes = max(SMALLEST_SHARE, min(JOURNAL_BYTES, share // 32))
        self._generation_bytes = max(SMALLEST_SHARE, min(GENERATION_BYTES, share // 4))

    def _close_journal(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None and locks.is_open(descriptor, self._identity):
            os.close(descriptor)

    def _journal_is_over(self, now: int) -> bool:
        # The next journal repeats the open facts, so a large set of them has to be outgrown first.
        grown = self._size - self._starting_size
        return grown >= max(self._journal_bytes, self._starting_size) or (
            grown > 0 and now - self._start.started_at >= self._journal_age
        )

    def _generation_is_over(self, now: int) -> bool:
        age = now - self._generation_starts[-1]
        return (
            self._erasure_wanted
            or self._generation_spoilt
            or self._start.generation_at != self._generation_starts[-1]
            or self._content_bytes >= self._generation_bytes
            or self._content_nodes >= GENERATION_NODES
            or (self._content_nodes > 0 and age >= self._generation_age)
            or (self._holds_refused and age >= GENERATION_AGE_WITH_REFUSED_CONTENT)
        )

    def _start_generation(self) -> None:
        self.generation += 1
        self._generation_starts.append(self._now())
        self._content_bytes = self._content_nodes = 0
        self._generation_spoilt = self._holds_refused = False

    def _rotate(self, *, new_generation: bool) -> None:
        if new_generation:
            self._start_generation()
        previous = self._name
        self._begin_journal()
        self._unsealed.append(previous)
        self._erasure_wanted = False

    def _read_journal(self, name: str) -> Journal:
        return Journal(name, layout.read(layout.path(self._directory, name)))

    def _seal(self, checkpoint: Facts | None) -> bool:
        due = bool(self._unsealed)
        while self._unsealed:
            last = len(self._unsealed) == 1
            self._read_journal(self._unsealed[0]).seal(
                self._directory, also={}, checkpoint=checkpoint if last else None
            )
            del self._unsealed[0]
        return due

    def _read_signals(self) -> None:
        fresh = signals.since(self._directory, self._signals_read)
        self._signals_read += len(fresh)
        self._dump_wanted |= signals.DUMP in fresh
        self._erasure_wanted |= signals.ERASE in fresh

    def _deny(self, run_ids: frozenset[str]) -> None:
        self._denied.update(run_id for run_id in run_ids if run_id.endswith(self._session))
        still_open = _without(self._open.facts(), self._denied)
        self._open = OpenFacts()
        self._open.update(still_open)

    def _without_erased(self, settled: Facts, open: Facts) -> tuple[Facts, Facts, bool]:
        """Both sets less the facts of erased runs, and whether there were any."""
        denied = self._denied
        if feedback := settled.get(Feedback):
            denied = denied | tombstones.erased_among(self._directory, set(map(attrgetter("run_id"), feedback)))
        if not denied:
            return settled, open, False
        allowed = _without(settled, denied), _without(open, denied)
        return *allowed, _count(*allowed) < _count(settled, open)


def _without(facts: Facts, run_ids: set[str]) -> Facts:
    kept = {
        table: [row for row in rows if getattr(row, "run_id", None) not in run_ids] for table, rows in facts.items()
    }
    return {table: rows for table, rows in kept.items() if rows}


def _count(*sets: Facts) -> int:
    return sum(len(rows) for facts in sets for rows in facts.values())


def _batch(facts: Facts) -> Any:
    return columns.encode_facts(facts) if any(facts.values()) else None
