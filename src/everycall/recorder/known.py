"""Which dictionary facts of a revision are in the store already."""

from everycall.evidence import columns, frames, layout, locks, sealed
from everycall.evidence.facts import CallSite, Fact, Function, Path, Revision

# Past this many ids of a table, a repeat in the store is cheaper than the memory.
_MOST_IDS = 1 << 16
_ID_FIELDS = {table: table.KEY[-1] for table in (Revision, Function, CallSite, Path)}


class KnownIds:
    def __init__(self, directory: str, revision_id: str) -> None:
        self._ids: dict[type[Fact], set[object]] = {table: set() for table in _ID_FIELDS}
        # Upkeep drops a dictionary that no run and no journal needs. Our journal exists by now, so only an upkeep
        # that is under way could do so behind our back, and then nothing is taken as known.
        if lock := locks.acquire(f"{directory}/{layout.UPKEEP_LOCK}", shared=True):
            with lock:
                for name in layout.names(directory, layout.DICTIONARY):
                    if name.startswith(f"{revision_id}."):
                        self._load(layout.read(layout.path(directory, name)))

    def has(self, table: type[Fact], identifier: object) -> bool:
        return bool(self._ids[table]) if table is Revision else identifier in self._ids[table]

    def add(self, table: type[Fact], identifiers: list[object]) -> None:
        held = self._ids[table]
        held.update(identifiers[: _MOST_IDS - len(held)])

    def _load(self, data: bytes) -> None:
        batches = sealed.read_batches(frames.Reader(data))
        for table, fields in columns.decode(batches, _ID_FIELDS, _ID_FIELDS.values()).items():
            self.add(table, fields[_ID_FIELDS[table]])
