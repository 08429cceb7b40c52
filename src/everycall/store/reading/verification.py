"""Checking every byte of a store, and that what its facts name is there."""

from typing import NamedTuple

from everycall.evidence import frames, layout, sealed
from everycall.store.reading.files import Damage, Files
from everycall.store.reading.nodes import cids_in
from everycall.store.reading.snapshot import Snapshot


class Report(NamedTuple):
    files: int
    bytes: int
    damage: list[Damage]
    missing_nodes: int


def verify(snapshot: Snapshot) -> Report:
    files = Files(snapshot.directory)
    evidence = [file for file in snapshot.files if file.tier != "index"]
    notes = [name for folder in (layout.ERASURES, layout.EXPORTS) for name in layout.names(snapshot.directory, folder)]
    notes = [name for name in notes if layout.kind(name) != "tombstone"]  # One may go at any moment.
    for name in (*(file.name for file in evidence if layout.kind(file.name) != "journal"), *notes):
        with files.reader(name) as reader:
            _read_whole(layout.kind(name), reader)
    cids = set(cids_in(snapshot.tail()))
    for segment in snapshot.segments:
        cids.update(cids_in(segment.read()))
    missing = snapshot.nodes.follow(cids)
    damage = {damage.file: damage for damage in (*snapshot.damage, *files.damage)}
    return Report(len(evidence) + len(notes), sum(file.bytes for file in evidence), sorted(damage.values()), missing)


def _read_whole(kind: str, reader: frames.Reader) -> None:
    for _ in reader:
        pass
    if kind == "dump":
        sealed.read_dump(reader)
    elif kind == "pack":
        for _, offset in sealed.pack_index(reader):
            sealed.read_block(reader, offset)
