"""A live process's append-only file, and its folding into sealed files.

A journal begins with all of the process's open facts, so the newest journal alone says what is open.
"""

import time
from collections.abc import Buffer, Container, Iterable, Iterator
from operator import attrgetter
from typing import Any

import msgspec

from everycall.evidence import columns, frames, layout, outbox, sealed, tally
from everycall.evidence.facts import DICTIONARY, TABLES, Fact, Facts, Issue, Run
from everycall.evidence.native import rows_where

_KEYS = {table: attrgetter(*table.KEY) for table in TABLES}
_NOTHING = memoryview(columns.encode_facts({}))


class Start(msgspec.Struct, array_like=True):
    """A journal's header."""

    revision_id: str
    generation_at: int  # when the process's current content generation began
    started_at: int
    signals_heeded: int  # how much of the store's signal file the process had acted on
    uploading: bool = False  # whoever seals it queues the files for upload
    # The process may yet refer to anything in its revision's dictionary files that were begun by the first of these
    # times, and in its own that it wrote to since the second.
    dictionary_read_at: int = (1 << 63) - 1
    dictionary_since: int = 0


class Entry(msgspec.Struct, array_like=True):
    """One flush. `settled`, `dictionary` and `open` are batches of columns."""

    at: int
    reaches_back_to: int  # the start of the oldest content generation that its settled facts name
    settled: memoryview | None
    open: memoryview | None
    dictionary: memoryview | None = None
    replaces_open: bool = False
    # The table number and key of each open fact that it ends.
    closed: list[tuple[columns.Natural, str | tuple[str | int | None, ...]]] = []
    content: list[tuple[memoryview, memoryview]] = []
    holds_feedback: bool = False
    holds_refused: bool = False  # content whose facts were refused, because their run is erased


_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class OpenFacts:
    """The newest version of every fact that is not settled yet."""

    def __init__(self, facts: Facts | None = None) -> None:
        # By the first field of the key, then by all of it: most settled facts are of runs with nothing open.
        self._tables: dict[type[Fact], dict[Any, dict[Any, Fact]]] = {}
        self.update(facts or {})

    def update(self, facts: Facts) -> None:
        for table, rows in facts.items():
            groups = self._tables.setdefault(table, {})
            for key, row in zip(map(_KEYS[table], rows), rows, strict=True):
                groups.setdefault(getattr(row, table.KEY[0]), {})[key] = row

    def settle(self, facts: Facts) -> list[tuple[int, Any]]:
        """End the open versions of these facts, and say which there were."""
        return [
            (columns.NUMBERS[table], key)
            for table, rows in facts.items()
            if (groups := self._tables.get(table))
            for key in map(_KEYS[table], rows_where(table, rows, table.KEY[0], groups))
            if self._end(table, key)
        ]

    def close(self, keys: Iterable[tuple[int, Any]]) -> None:
        for number, key in keys:
            if number < len(TABLES):
                self._end(TABLES[number], key)

    def facts(self) -> Facts:
        return {
            table: [row for group in groups.values() for row in group.values()]
            for table, groups in self._tables.items()
            if groups
        }

    def _end(self, table: type[Fact], key: Any) -> bool:
        groups, first = self._tables.get(table, {}), key[0] if key and len(table.KEY) > 1 else key
        if groups.get(first, {}).pop(key, None) is None:
            return False
        if not groups[first]:
            del groups[first]
        return True


def damage_issue(sessions: list[str], kind: str) -> Facts:
    """A file that is rewritten from a damaged one reads as intact, so the loss is put on record."""
    now = time.time_ns()
    reason = f"part of a {kind} could not be read"
    return {
        Issue: [Issue(session, None, "retention", "damaged_file", reason, 1, now, now) for session in sessions or [""]]
    }


def _revision_of(dictionary: list[Buffer]) -> str:
    """It starts a file's name, so text that could lead out of the folder is not taken."""
    found = columns.decode(dictionary, DICTIONARY, ["revision_id"], problems=[])
    revision: str = found.popitem()[1]["revision_id"][0] if found else ""
    return revision if layout.is_plain(revision) else "unknown"


def read_start(reader: frames.Reader) -> Start:
    """A damaged header reads as the one that promises least."""
    for tag, payload in reader:
        if tag == frames.HEADER:
            try:
                return msgspec.msgpack.decode(payload, type=Start)
            except frames.MALFORMED:
                break
        break
    return Start("", 0, 0, 0)


class Journal:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.session, self.sequence = layout.origin(name)
        self.size = len(data)
        self.start = read_start(frames.Reader(data, growing=True))
        reader = frames.Reader(data, growing=True, tolerant=True)
        self.entries = list(reader.parsed(frames.ENTRY, _decode_entry))
        self.problems = reader.problems

    def settled(self) -> list[Buffer]:
        return [entry.settled for entry in self.entries if entry.settled is not None]

    def current(self) -> list[Buffer]:
        """Its settled facts and, if it is its process's newest, those that are open."""
        return [*self.settled(), columns.encode_facts(self.open())]

    def decode(
        self, batches: list[Buffer], tables: Container[type[Fact]] = TABLES, fields: Container[str] | None = None
    ) -> columns.Columns:
        """The facts in some of its batches. What is malformed is left out and described in `problems`."""
        return columns.decode(batches, tables, fields, self.problems)

    def dictionary(self) -> list[Buffer]:
        return [entry.dictionary for entry in self.entries if entry.dictionary is not None]

    def content(self) -> list[sealed.Chunk]:
        return [chunk for entry in self.entries for chunk in entry.content]

    def open(self) -> Facts:
        held = OpenFacts()
        for entry in self.entries:
            if entry.replaces_open:
                held = OpenFacts()
            held.update(columns.as_facts(self.decode([entry.open or _NOTHING])))
            held.close(entry.closed)
        return held.facts()

    def seal(self, directory: str, *, also: Facts, checkpoint: Facts | None = None) -> None:
        """Replace the journal by sealed files that hold `also` as well. It may be repeated after a crash."""
        sizes = {}
        for name, data in self._sealed_files(also, checkpoint):
            layout.publish(directory, name, data, self.session)
            sizes[layout.path(directory, name).rpartition("/")[0]] = len(data)
            if self.start.uploading:
                outbox.add(directory, self.session, self.sequence, name, data)
        for folder in sizes:
            layout.sync(folder)
        if sizes and self.start.uploading:
            layout.sync(outbox.path(directory))
        tally.add(directory, sum(sizes.values()))
        layout.remove(layout.path(directory, self.name))

    def _sealed_files(self, also: Facts, checkpoint: Facts | None) -> Iterator[tuple[str, bytes]]:
        stem, start = layout.stem(self.name), self.start
        last_at = max((entry.at for entry in self.entries), default=start.started_at)
        header = sealed.Header([self.session], start.generation_at, last_at, start.started_at or last_at, self.sequence)
        if content := self.content():
            own = msgspec.structs.replace(header, holds_refused=any(entry.holds_refused for entry in self.entries))
            yield f"{stem}.pack", sealed.encode_pack(own, content)
        header.revisions = [start.revision_id]
        if dictionary := self.dictionary():
            yield f"{_revision_of(dictionary)}.{stem}.dictionary", sealed.encode_segment(header, dictionary)
        # The segment goes last, so that what its facts name is there before it.
        added = also, damage_issue([self.session], "journal") if self.problems else {}
        settled = self.settled() + [columns.encode_facts(facts) for facts in added if facts]
        if settled or checkpoint:
            oldest = min((entry.reaches_back_to for entry in self.entries), default=0)
            header.first_at = 0 if any(table.VALUES for table in also) else oldest
            header.holds_feedback = any(entry.holds_feedback for entry in self.entries)
            header.continued_runs = self._continued_runs(also)
            still_open = None if checkpoint is None else columns.encode_facts(checkpoint)
            yield f"{stem}.segment", sealed.encode_segment(header, settled, still_open)

    def _continued_runs(self, also: Facts) -> list[str]:
        first = self.decode([entry.open or _NOTHING for entry in self.entries[:1]], [Run], ["run_id"])
        ended = {key for entry in self.entries for number, key in entry.closed if number == columns.NUMBERS[Run]}
        ended.update(map(_KEYS[Run], also.get(Run, ())))
        return [run_id for run_id in first.get(Run, {}).get("run_id", ()) if run_id in ended]
