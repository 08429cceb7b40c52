"""One process's way into the store: it appends to a journal and seals it. Only the writer's thread uses it."""

import os
import time
from collections.abc import Iterable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec

from everycall.errors import warn
from everycall.evidence import columns, frames, layout, limits, locks, outbox, owner, sealed, signals, tally, tombstones
from everycall.evidence.facts import DICTIONARY, NO_REVISION, Fact, Facts, Feedback, Revision, Run
from everycall.evidence.journal import Entry, Journal, OpenFacts, Start
from everycall.evidence.tape import Tape
from everycall.evidence.transpose import rows_where
from everycall.spool import docker
from everycall.spool.denial import Denial
from everycall.spool.journal_file import JournalFile
from everycall.spool.known import KnownIds, stored_bytes

if TYPE_CHECKING:
    from everycall.settings import Settings

SECOND = 10**9
JOURNAL_BYTES = 2 << 20
JOURNAL_AGE = 300 * SECOND
JOURNAL_AGE_WHEN_UPLOADING = SECOND
GENERATION_BYTES = 64 << 20
GENERATION_NODES = 100_000
GENERATION_AGE = 3600 * SECOND
GENERATION_AGE_WITH_REFUSED_CONTENT = 60 * SECOND
SMALLEST_SHARE = 4 << 10
RETRY_AFTER = SECOND

_generation_of = attrgetter("generation")


class Spool:
    """`generation` changes only in `tick`. Nodes appended after that must not rely on any appended before.

    With an `upload_url`, it seals every second while `server_answers`, and each segment ends with a checkpoint
    of the open facts.
    """

    def __init__(self, settings: "Settings", session_id: str, revision_id: str) -> None:
        self._directory = settings.store
        self._session = session_id
        self._revision = revision_id
        self._uploading = settings.upload_url is not None
        # A rating may go to another project's store, whose limits are not this project's to set.
        self._given_limits = {} if revision_id == NO_REVISION else settings.given_limits
        self.limits = msgspec.structs.replace(limits.DEFAULTS, **self._given_limits)
        self.server_answers = self._uploading

        self._clock = self._retry_at = self._dictionary_read_at = self._dictionary_since = 0
        self._generation_starts: list[int] = []
        self._start_generation()
        self._open = OpenFacts()
        self._unwritten_dictionary: Facts = {}
        self._denial = Denial(self._directory, session_id)
        self._unsealed: list[str] = []
        self._behind = self._abandoned = self._dump_wanted = self._erasure_wanted = False
        self._signals_read = signals.length(self._directory)
        with owner.Acting(self._directory):
            self._attach(0)
            if revision_id != NO_REVISION:
                docker.warn_if_copied(settings.root, self._directory)

    def knows(self, table: type[Fact], identifier: object) -> bool:
        """Whether the revision's dictionary holds this id. It may wrongly say no."""
        return self._known.has(table, identifier)

    def outgrows_dictionary(self) -> bool:
        """After True, nothing that was described before may be taken as described, so that upkeep can drop it."""
        if self._known.bytes_added < self._dictionary_bytes:
            return False
        self._known.forget()
        self._dictionary_read_at, self._dictionary_since = 0, self._now()
        return True

    def append(self, settled: Facts, open: Facts, nodes: list[sealed.Node]) -> None:
        """Write one flush, all or nothing.

        After an OSError the settled facts and the nodes are not in the store, and the next `tick` starts a
        generation. Changes to open facts, and dictionary facts, are kept and go out with the next flush.
        """
        try:
            entry = self._take_in(settled, open)
        except (UnicodeEncodeError, OverflowError):
            entry = self._take_in(columns.storable(settled), columns.storable(open))
        entry.content = sealed.chunks(nodes)
        entry.holds_refused &= bool(nodes)
        try:
            self._journal.append(entry)
        except OSError:
            self._behind = True
            self._generation_spoilt |= bool(nodes)
            raise
        self._behind = False
        self._unwritten_dictionary = {}
        self._holds_refused |= entry.holds_refused
        self._content_nodes += len(nodes)
        self._content_bytes += sum(len(body) for _, body in entry.content)

    def save_dump(self, dump_id: str, pieces: Iterable[Tape]) -> None:
        now = self._now()
        header = sealed.Header([self._session], now, now, now, self._journal.sequence)
        data = sealed.encode_dump(header, (tombstones.without_runs(piece, self._denial.run_ids) for piece in pieces))
        with owner.Acting(self._directory):
            layout.publish(self._directory, f"{dump_id}.dump", data, self._session)
            tally.add(self._directory, len(data))
            if self._uploading:
                outbox.add(self._directory, self._session, self._journal.sequence, f"{dump_id}.dump", data)

    def tick(self, *, at_once: bool = False) -> bool:
        """Seal the journal if that is due, and say whether it was sealed. What the disk refuses is tried again."""
        now = self._now()
        try:
            return not self._abandoned and now >= self._retry_at and self._tick(now, at_once)
        except OSError:
            self._retry_at = now + RETRY_AFTER
            return False
        finally:
            # Even on a full disk, later values must not rest on nodes that it refused.
            if self._generation_spoilt:
                self._start_generation()

    def dump_requested(self) -> bool:
        """True once for each `everycall dump`."""
        self._read_signals()
        wanted, self._dump_wanted = self._dump_wanted, False
        return wanted

    def sync(self) -> None:
        """Make all that was appended survive a power cut."""
        for name in (*self._unsealed, self._journal.name):
            layout.sync(layout.path(self._directory, name))
        layout.sync(f"{self._directory}/{layout.LIVE}")

    def close(self) -> None:
        """Seal everything, settling what is still open as it stands. What the disk refuses is left for upkeep."""
        if self._abandoned:
            return
        try:
            if self._behind:
                self.append({}, {}, [])
            with owner.Acting(self._directory):
                self._seal(None)
                self._read(self._journal.name).seal(self._directory, also=self._open.facts())
                layout.remove(layout.path(self._directory, f"{self._session}.lock"))
        except OSError:
            pass
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Let go of the store and write nothing. In a forked child, the parent keeps its lock."""
        self._abandoned = True
        self._journal.close()
        self._lock.release()

    def _attach(self, sequence: int) -> None:
        layout.create(self._directory)
        if os.path.exists(ledger := f"{self._directory}/{layout.LEDGER}"):
            frames.Reader(layout.read(ledger))  # refuses a newer format
        self._follow_limits(self._given_limits)
        lock = locks.acquire(layout.path(self._directory, f"{self._session}.lock"), wait=1)
        if lock is None:
            raise frames.StoreError(f"Another process is recording as {self._session}. Start this one again.")
        try:
            # That the store has a dictionary does not mean that the server does. And one that is relied on must stay.
            size = 0 if self._uploading else stored_bytes(self._directory, self._revision)
            read_at = self._now() if 0 < size <= self.limits.max_store_size // 16 else 0
            self._dictionary_read_at = max(self._dictionary_read_at, read_at)
            self._journal = self._begin_journal(sequence)
        except BaseException:
            lock.release()
            raise
        self._lock = lock
        self._known = KnownIds(self._directory, self._revision, read_at=read_at)

    def _follow_limits(self, given: dict[str, object]) -> None:
        """A process gives its limits as it starts, and from then on follows the store's."""
        try:
            self.limits = limits.update(self._directory, given)
        except frames.StoreError as error:
            warn("limits", str(error))
        # Upkeep cannot touch a journal or the current generation, so neither lasts long beside what expires.
        ages = [self.limits.keep_content, self.limits.keep_structure, *self.limits.keep_content_by_tenant.values()]
        quarters = [max(SECOND, int(age * SECOND / 4)) for age in ages if age is not None]
        self._generation_age = min([GENERATION_AGE, *quarters])
        self._journal_age = min(JOURNAL_AGE, self._generation_age)

    def _reattach(self) -> None:
        """Carry on after the store was deleted, or the program closed our descriptors."""
        self._journal.close()
        self._lock.release()
        self._start_generation()
        name, known = self._journal.name, self._known
        if os.path.exists(layout.path(self._directory, f"{layout.stem(name)}.segment")):
            # Upkeep took the process for dead and settled its open runs, which must not be counted again.
            self._denial.run_ids.update(run.run_id for run in self._open.facts().get(Run, ()) if isinstance(run, Run))
            self._open = OpenFacts()
        if name not in self._unsealed:
            self._unsealed.append(name)
        self._signals_read = min(self._signals_read, signals.length(self._directory))
        self._attach(self._journal.sequence + 1)
        if not self._known.has(Revision, self._revision):
            self._note_dictionary(known.facts())
            self._behind = True

    def _now(self) -> int:
        """Files are related by their times, so these never repeat or go back."""
        self._clock = max(self._clock + 1, time.time_ns())
        return self._clock

    def _take_in(self, settled: Facts, open: Facts) -> Entry:
        """Apply a flush to what is held in memory, and return its entry. Whatever can fail to encode comes first."""
        dictionary = {table: rows for table, rows in settled.items() if rows and table in DICTIONARY}
        offered = {table: rows for table, rows in settled.items() if rows and table not in DICTIONARY}, open
        settled, open = map(self._denial.allowed, offered)
        entry = self._entry(settled, open)
        self._note_dictionary(dictionary)
        self._open.update(open)
        entry.closed = self._open.settle(settled)
        entry.dictionary = _batch(self._unwritten_dictionary)
        entry.holds_refused = settled is not offered[0] or open is not offered[1]
        if self._behind:
            entry.open, entry.replaces_open = _batch(self._open.facts()), True
        return entry

    def _note_dictionary(self, facts: Facts) -> None:
        if facts:
            self._known.add(columns.encode_facts(facts))
        for table, rows in facts.items():
            self._unwritten_dictionary.setdefault(table, []).extend(rows)

    def _entry(self, settled: Facts, open: Facts) -> Entry:
        oldest = self.generation
        for table, rows in settled.items():
            if oldest and table.VALUES:
                oldest = min([oldest, *map(_generation_of, rows_where(table, rows, "generation", range(oldest)))])
        since = self._generation_starts[oldest]
        return Entry(self._now(), since, _batch(settled), _batch(open), holds_feedback=Feedback in settled)

    def _tick(self, now: int, at_once: bool) -> bool:
        if not self._journal.is_usable():
            with owner.Acting(self._directory):
                self._reattach()
        self._read_signals()
        if self._erasure_wanted:
            self._denial.refresh()
            self._open = OpenFacts(self._denial.allowed(self._open.facts()))
        if self._generation_is_over(now):
            self._start_generation()
        if self._journal_is_over(now, at_once):
            with owner.Acting(self._directory):
                self._follow_limits({})
                previous, self._journal = self._journal, self._begin_journal(self._journal.sequence + 1)
            previous.close()
            self._unsealed.append(previous.name)
            self._erasure_wanted = False
        if self._behind:
            self.append({}, {}, [])
        if not self._unsealed:
            return False
        with owner.Acting(self._directory):
            self._seal(self._open.facts() if self._uploading else None)
        return True

    def _begin_journal(self, sequence: int) -> JournalFile:
        # The journals and current generations of all processes together stay small beside the budget.
        share = self.limits.max_store_size // max(2, len(layout.journal_names(self._directory)))
        self._journal_bytes = max(SMALLEST_SHARE, min(JOURNAL_BYTES, share // 32))
        self._generation_bytes = max(SMALLEST_SHARE, min(GENERATION_BYTES, share // 4))
        self._dictionary_bytes = max(SMALLEST_SHARE, share // 8)
        start = Start(self._revision, self._generation_starts[-1], self._now(), self._signals_read, self._uploading)
        start.dictionary_read_at, start.dictionary_since = self._dictionary_read_at, self._dictionary_since
        return JournalFile(self._directory, self._session, sequence, start, self._entry({}, self._open.facts()))

    def _journal_is_over(self, now: int, at_once: bool) -> bool:
        journal = self._journal
        grown = journal.size - journal.starting_size
        age = (0 if at_once else JOURNAL_AGE_WHEN_UPLOADING) if self.server_answers else JOURNAL_AGE
        return (
            journal.start.generation_at != self._generation_starts[-1]
            # The next journal repeats the open facts, so a large set of them has to be outgrown first.
            or grown >= max(self._journal_bytes, journal.starting_size)
            or (grown > 0 and now - journal.start.started_at >= min(age, self._journal_age))
        )

    def _generation_is_over(self, now: int) -> bool:
        age = now - self._generation_starts[-1]
        return (
            self._erasure_wanted
            or self._generation_spoilt
            or self._content_bytes >= self._generation_bytes
            or self._content_nodes >= GENERATION_NODES
            or (self._content_nodes > 0 and age >= self._generation_age)
            or (self._holds_refused and age >= GENERATION_AGE_WITH_REFUSED_CONTENT)
        )

    def _start_generation(self) -> None:
        self.generation = len(self._generation_starts)
        self._generation_starts.append(self._now())
        self._content_bytes = self._content_nodes = 0
        self._generation_spoilt = self._holds_refused = False

    def _read(self, name: str) -> Journal:
        return Journal(name, layout.read(layout.path(self._directory, name)))

    def _seal(self, checkpoint: Facts | None) -> None:
        while self._unsealed:
            last = len(self._unsealed) == 1
            if os.path.exists(layout.path(self._directory, self._unsealed[0])):
                self._read(self._unsealed[0]).seal(self._directory, also={}, checkpoint=checkpoint if last else None)
            del self._unsealed[0]

    def _read_signals(self) -> None:
        fresh = signals.since(self._directory, self._signals_read)
        self._signals_read += len(fresh)
        self._dump_wanted |= signals.DUMP in fresh
        self._erasure_wanted |= signals.ERASE in fresh


def _batch(facts: Facts) -> Any:
    return columns.encode_facts(facts) if any(facts.values()) else None
