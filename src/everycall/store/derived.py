"""The files that count towards the budget without being evidence: the index, and upkeep's own records."""

import fcntl
import os
import zlib

import msgspec

from everycall.evidence import layout
from everycall.store.maintenance import Maintenance


class _Manifest(msgspec.Struct):
    """What upkeep needs of an index part's manifest. The index's own module would load the query engine."""

    segments: list[str]


def size(directory: str) -> int:
    files = [f"{directory}/{name}" for name in (layout.INVENTORY, layout.LEDGER)]
    for folder in (layout.INDEX, layout.ERASURES, layout.EXPORTS):
        files += [f"{parent}/{name}" for parent, _, names in os.walk(f"{directory}/{folder}") for name in names]
    return sum(map(_size, files))


def prune_index(work: Maintenance, *, even_in_use: bool = False) -> None:
    """Remove the parts that hold segments which are gone."""
    folder = f"{work.directory}/{layout.INDEX}"
    if not os.path.isdir(folder):
        return
    parts = {part: _segments(part) for part in (f"{folder}/{name}" for name in os.listdir(folder))}
    present = {*layout.names(work.directory, layout.SEGMENTS), *layout.names(work.directory, layout.DICTIONARY)}
    for part, segments in parts.items():
        if segments is None or not present.issuperset(segments):
            _remove_part(part, even_in_use)


def _segments(part: str) -> list[str] | None:
    try:
        return msgspec.msgpack.decode(zlib.decompress(layout.read(f"{part}/manifest")), type=_Manifest).segments
    except (OSError, zlib.error, msgspec.DecodeError):
        return None


def _remove_part(part: str, even_in_use: bool) -> None:
    try:
        descriptor = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return
    try:
        if not even_in_use:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for name in os.listdir(descriptor):
            os.unlink(name, dir_fd=descriptor)
        os.rmdir(part)
    except OSError:
        pass  # It is in use, or a reader is removing it.
    finally:
        os.close(descriptor)


def _size(file: str) -> int:
    try:
        return os.stat(file).st_size
    except FileNotFoundError:
        return 0
