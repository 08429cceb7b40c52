"""The one mutable file of a store. Replacing it is what commits a compaction."""

from typing import Annotated

import msgspec

from everycall.evidence import documents, layout

# Upkeep moves and removes these files, so a name may not lead out of the store.
_Name = Annotated[str, msgspec.Meta(pattern=r"^[^/\x00]{1,200}\.(segment|pack|dictionary|dump)\Z")]


class Ledger(msgspec.Struct):
    serial: int = 0
    # A compaction that is committed, but whose files may not all have been moved yet.
    adding: list[_Name] = []
    removing: list[_Name] = []
    uncollected: list[_Name] = []  # packs that may hold nodes which no fact needs any more


def read(directory: str) -> Ledger | None:
    """None if it is damaged."""
    try:
        return documents.decode(layout.read(f"{directory}/{layout.LEDGER}"), Ledger)
    except FileNotFoundError:
        return Ledger()
