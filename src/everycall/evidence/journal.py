"""A live process's append-only file, and its folding into sealed files.

A journal begins with all of the process's open facts, so the newest journal alone says what is open.
"""

from collections.abc import Buffer, Iterable, Iterator
from operator import attrgetter
from typing import Any

import msgspec

from everycall.evidence import columns, frames, layout, sealed
from everycall.evidence.facts import TABLES, Fact, Facts

_KEYS = {table: attrgetter(*table.KEY) for table in TABLES}
_NOTHING = memoryview(columns.encode_facts({}))


class Start(msgspec.Struct, array_like=True):
    """A journal's header."""

    revision_id: str
    generation_at: int  # when the process's current content generation began
    started_at: int
    signals_heeded: int  # how much of the store's signal file the process had acted on


class Entry(msgspec.Struct, array_like=True):
    """One flush. `settled`, `dictionary` and `open` are batches of columns."""

    at: int
    reaches_back_to: int  # the start of the oldest content generation that its facts name
    settled: memoryview | None
    dictionary: memoryview | None
    open: memoryview | None
    replaces_open: bool
    closed: list[tuple[int, Any]]  # the table number and key of each open fact that it ends
    content: list[tuple[memoryview, memoryview]]
    holds_feedback: bool
    holds_refused: bool


_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class OpenFacts:
    """The newest version of every fact that is not settled yet."""

    def __init__(self) -> None:
        self._tables: dict[type[Fact], dict[Any, Fact]] = {}

    def update(self, facts: Facts) -> None:
        for table, rows in facts.items():
            self._tables.setdefault(table, {}).update(zip(map(_KEYS[table], rows), rows, strict=True))

    def settle(self, facts: Facts) -> list[tuple[int, Any]]:
        """End the open versions of these facts, and say which there were."""
        closed = [
            (columns.NUMBERS[table], key)
            for table, rows in facts.items()
            if (held := self._tables.get(table))
            for key in filter(held.__contains__, map(_KEYS[table], rows))
        ]
        self.close(closed)
        return closed

    def close(self, keys: Iterable[tuple[int, Any]]) -> None:
        for number, key in keys:
            if number < len(TABLES) and (held := self._tables.get(TABLES[number])):
                held.pop(tuple(key) if isinstance(key, list) else key, None)

    def facts(self) -> Facts:
        return {table: list(held.values()) for table, held in self._tables.items() if held}


def read_start(reader: frames.Reader) -> Start:
    """A damaged header reads as the one that promises least."""
    for tag, payload in reader:
        if tag == frames.HEADER:
            return msgspec.msgpack.decode(payload, type=Start)
        break
    return Start("", 0, 0, 0)


class Journal:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.session, self.sequence = layout.journal_of(name)
        self.size = len(data)
        self.start = read_start(frames.Reader(data, growing=True))
        reader = frames.Reader(data, growing=True)
        self.entries = [_decode_entry(payload) for tag, payload in reader if tag == frames.ENTRY]
        self.problems = reader.problems

    def settled(self) -> list[Buffer]:
        return [entry.settled for entry in self.entries if entry.settled is not None]

    def dictionary(self) -> list[Buffer]:
        return [entry.dictionary for entry in self.entries if entry.dictionary is not None]

    def content(self) -> list[sealed.Chunk]:
        return [chunk for entry in self.entries for chunk in entry.content]

    def open(self) -> Facts:
        held = OpenFacts()
        for entry in self.entries:
            if entry.replaces_open:
                held = OpenFacts()
            changed = columns.decode([entry.open or _NOTHING])
            held.update({table: columns.rows(changed, table) for table in changed})
            held.close(entry.closed)
        return held.facts()

    def header(self) -> sealed.Header:
        return sealed.Header(
            [self.session],
            min((entry.reaches_back_to for entry in self.entries), default=self.start.generation_at),
            max((entry.at for entry in self.entries), default=self.start.started_at),
            self.start.started_at,
            self.sequence,
            holds_feedback=any(entry.holds_feedback for entry in self.entries),
        )

    def seal(self, directory: str, *, also: Facts, checkpoint: Facts | None = None) -> None:
        """Replace the journal by sealed files that hold `also` as well. It may be repeated after a crash."""
        folders = set()
        for name, data in self._sealed_files(also, checkpoint):
            layout.publish(directory, name, data, self.session)
            folders.add(layout.path(directory, name).rpartition("/")[0])
        for folder in folders:
            layout.sync(folder)
        layout.remove(layout.path(directory, self.name))

    def _sealed_files(self, also: Facts, checkpoint: Facts | None) -> Iterator[tuple[str, bytes]]:
        stem, header = layout.stem(self.name), self.header()
        if content := self.content():
            refused = any(entry.holds_refused for entry in self.entries)
            own = msgspec.structs.replace(header, first_at=self.start.generation_at, holds_refused=refused)
            yield f"{stem}.pack", sealed.encode_pack(own, content)
        if dictionary := self.dictionary():
            yield f"{self.start.revision_id or 'unknown'}.{stem}.dictionary", sealed.encode_segment(header, dictionary)
        # The segment goes last: once it is there, readers pass over the journal.
        settled = [*self.settled(), columns.encode_facts(also)] if also else self.settled()
        if settled or checkpoint:
            still_open = None if checkpoint is None else columns.encode_facts(checkpoint)
            yield f"{stem}.segment", sealed.encode_segment(header, settled, still_open)
