"""Which dictionary facts of a revision are in the store already."""

import os

from everycall.evidence import columns, frames, layout, locks, sealed
from everycall.evidence.facts import DICTIONARY, Fact, Facts, Revision

# Past this much, a repeat in the store is cheaper than the memory.
_MOST_BYTES = 2 << 20
_ID_FIELDS = {table: table.KEY[-1] for table in DICTIONARY}


class KnownIds:
    def __init__(self, directory: str, revision_id: str, *, read_at: int) -> None:
        """It takes in the files that were begun by `read_at`."""
        self._ids: dict[type[Fact], set[object]] = {table: set() for table in _ID_FIELDS}
        self._batches: list[bytes] = []
        self._room = _MOST_BYTES
        self.bytes_added = 0
        # Upkeep drops a dictionary that no run and no journal needs. Our journal exists by now, so only an upkeep
        # that is under way could do so behind our back, and then nothing is taken as known.
        file = f"{directory}/{layout.UPKEEP_LOCK}"
        if read_at and os.path.exists(file) and (lock := locks.acquire(file, shared=True)):
            with lock:
                for path in _files(directory, revision_id):
                    reader = frames.Reader(layout.read(path), tolerant=True)
                    if (header := sealed.read_header(reader)) and header.oldest_at <= read_at:
                        for batch in sealed.read_batches(reader):
                            self.add(bytes(batch))
        self.bytes_added = 0

    def has(self, table: type[Fact], identifier: object) -> bool:
        return bool(self._ids[table]) if table is Revision else identifier in self._ids[table]

    def forget(self) -> None:
        self._ids = {table: ids if table is Revision else set() for table, ids in self._ids.items()}
        self.bytes_added = 0

    def add(self, batch: bytes) -> None:
        self.bytes_added += len(batch)
        if len(batch) <= self._room:
            self._room -= len(batch)
            self._batches.append(batch)
            for table, fields in columns.decode([batch], _ID_FIELDS, _ID_FIELDS.values(), problems=[]).items():
                self._ids[table].update(fields[_ID_FIELDS[table]])

    def facts(self) -> Facts:
        """All that is known, to be written again if the store is deleted under a running program."""
        return columns.as_facts(columns.decode(self._batches, problems=[]))


def stored_bytes(directory: str, revision_id: str) -> int:
    try:
        return sum(os.stat(path).st_size for path in _files(directory, revision_id))
    except FileNotFoundError:  # Upkeep is under way.
        return 0


def _files(directory: str, revision_id: str) -> list[str]:
    names = layout.names(directory, layout.DICTIONARY)
    return [layout.path(directory, name) for name in names if name.startswith(f"{revision_id}.")]
