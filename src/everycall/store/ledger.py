"""The one mutable file of a store. Replacing it is what commits a compaction."""

import msgspec

from everycall.evidence import documents, layout


class Ledger(msgspec.Struct):
    serial: int = 0
    # A compaction that is committed, but whose files may not all have been moved yet.
    adding: list[str] = []
    removing: list[str] = []
    uncollected: list[str] = []  # packs that may hold nodes which no fact needs any more


def read(directory: str) -> Ledger | None:
    """None if it is damaged."""
    try:
        return documents.decode(layout.read(f"{directory}/{layout.LEDGER}"), Ledger)
    except FileNotFoundError:
        return Ledger()
