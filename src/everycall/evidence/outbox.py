"""The sealed files that await upload. The folder is the ledger: a file leaves it only for a receipt.

Each is a second name of a file in the store, so upkeep may merge, expire or remove the first without touching it.
"""

import os
from typing import NamedTuple

from everycall.evidence import layout

# In the order of upload: what a segment's facts name goes before it.
KINDS = ("dictionary", "pack", "dump", "segment")


class PendingUpload(NamedTuple):
    session: str
    sequence: int
    rank: int
    name: str

    @property
    def kind(self) -> str:
        return KINDS[self.rank]

    @property
    def dump_id(self) -> str:
        return self.name.split(".")[2]


def parse(name: str) -> PendingUpload | None:
    """A name is `session.sequence.kind`, with a dump's id before the kind."""
    parts = name.split(".")
    if parts[-1] not in KINDS or len(parts) != 3 + (parts[-1] == "dump"):
        return None
    if not (name.isascii() and all(part.replace("-", "").isalnum() for part in parts) and parts[1].isdecimal()):
        return None
    return PendingUpload(parts[0], int(parts[1]), KINDS.index(parts[-1]), name)


def path(directory: str, name: str = "") -> str:
    return f"{directory}/{layout.OUTBOX}/{name}"


def add(directory: str, session: str, sequence: int, name: str, data: bytes) -> None:
    """Queue the file that was just published as `name`. Doing so again changes nothing."""
    kind = layout.kind(name)
    target = path(directory, f"{session}.{sequence}.{name if kind == 'dump' else kind}")
    try:
        os.link(layout.path(directory, name), target)
    except FileExistsError:
        pass
    except OSError:  # The folder is new, upkeep was quicker, or the file system has no hard links.
        os.makedirs(path(directory), 0o700, exist_ok=True)
        layout.write(partial := layout.path(directory, f"{session}.partial"), data)
        os.rename(partial, target)


def listing(directory: str) -> list[PendingUpload]:
    """In the order of upload."""
    try:
        return sorted(filter(None, map(parse, os.listdir(path(directory)))))
    except FileNotFoundError:
        return []


def size(directory: str, *, unshared_only: bool = False) -> int:
    """With `unshared_only`, of the files that no longer have a name elsewhere in the store."""
    total = 0
    for pending in listing(directory):
        try:
            status = os.stat(path(directory, pending.name))
        except FileNotFoundError:
            continue
        if status.st_nlink == 1 or not unshared_only:
            total += status.st_size
    return total
