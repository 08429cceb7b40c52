"""The Parquet index: a copy of sealed segments' facts that DuckDB scans quickly. Readers keep it up.

It is made of parts. A part is a folder with a file for each kind of fact and a manifest that names the segments it
holds. It never changes, and serves only a snapshot that has all of those segments, so readers need no agreement:
each takes the parts that suit it, builds what is missing, and removes what it cannot use unless another holds it.
"""

import fcntl
import glob
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import duckdb
import msgspec

from everycall.evidence import columns, layout, owner
from everycall.evidence.facts import TABLES, Fact
from everycall.progress import Progress
from everycall.store.reading.columnar import StagedRows, column_types, literal
from everycall.store.reading.snapshot import Segment, Snapshot

# Below both of these, reading the segments is quicker than indexing them, and costs no disk.
LOOSE_SEGMENTS = 24
LOOSE_BYTES = 128 << 10
# Bounds the memory that building takes, and what must be built again when retention replaces one segment.
PART_ROWS = 600_000
PARTS_TO_MERGE = 4
ROW_GROUP_ROWS = 32_768
_MANIFEST = "manifest"
# Changes with the facts' declarations, so that another version's parts are never read.
_SCHEMA = zlib.crc32(repr([(table.__name__, column_types(table)) for table in TABLES]).encode())


class Manifest(msgspec.Struct):
    schema: int
    segments: list[str]
    rows: int
    checksums: dict[str, int]


class Part:
    """A part's folder, under a shared lock that keeps other readers from removing it."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.manifest = Manifest(_SCHEMA, [], 0, {})
        self._checked: set[type[Fact]] = set()
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            self.release()
            raise

    def load(self) -> bool:
        try:
            self.manifest = msgspec.msgpack.decode(zlib.decompress(layout.read(self._path(_MANIFEST))), type=Manifest)
        except (OSError, zlib.error, msgspec.DecodeError):
            return False
        return self.manifest.schema == _SCHEMA

    def write(
        self, connection: duckdb.DuckDBPyConnection, selects: Mapping[type[Fact], str], segments: list[str]
    ) -> None:
        """The manifest comes last: until then the part is nothing."""
        self.manifest.segments = segments
        for table, select in selects.items():
            file = self._path(f"{table.__name__}.parquet")
            # In order of run, so that a lookup by run_id reads one row group of each part.
            [(rows,)] = connection.execute(
                f"""COPY (FROM ({select}) ORDER BY {table.KEY[0]}) TO {literal(file)}
                    (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE {ROW_GROUP_ROWS})"""
            ).fetchall()
            self.manifest.rows += rows
            self.manifest.checksums[table.__name__] = _checksum(file)
        layout.write(self._path(_MANIFEST), zlib.compress(msgspec.msgpack.encode(self.manifest)), durable=False)
        self._checked.update(TABLES)

    def file(self, table: type[Fact]) -> str | None:
        return self._path(f"{table.__name__}.parquet") if table.__name__ in self.manifest.checksums else None

    def is_intact(self, tables: Iterable[type[Fact]]) -> bool:
        """Parquet would give wrong numbers for a flipped bit, not an error."""
        for table in set(tables) - self._checked:
            try:
                if (file := self.file(table)) and _checksum(file) != self.manifest.checksums[table.__name__]:
                    return False
            except OSError:
                return False
            self._checked.add(table)
        return os.path.exists(self._path(_MANIFEST))

    def remove(self) -> None:
        with suppress(OSError), owner.Acting(os.path.dirname(os.path.dirname(self.folder))):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(self.folder)
        self.release()

    def release(self) -> None:
        os.close(self._descriptor)

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name}"


class Index:
    """After `update`, the snapshot's segments are each either in one of `parts` or in `loose`.

    Parts that the store has no room or permission for are built in `scratch`.
    """

    def __init__(self, snapshot: Snapshot, scratch: str) -> None:
        self.parts: list[Part] = []
        self.loose: list[Segment] = []
        self._snapshot = snapshot
        self._scratch = scratch
        self._folder = f"{snapshot.directory}/{layout.INDEX}"
        self._adopt()

    def update(self, connection: duckdb.DuckDBPyConnection, tables: Iterable[type[Fact]]) -> None:
        """Make the index fit for reading `tables`."""
        self._discard_damaged(self.parts, tuple(tables))
        if self._worth_indexing(missing := self._missing()):
            self._build(connection, missing)
            while group := self._mergeable():
                if not self._discard_damaged(group, TABLES):
                    self._merge(connection, group)
        self.loose = self._missing()

    def select(self, table: type[Fact]) -> str | None:
        return _scan(self.parts, table)

    def readable(self) -> list[str]:
        """The folders to which DuckDB needs access: it checks a pattern as well as the file that it matches."""
        return [folder for part in self.parts for folder in {part.folder, glob.escape(part.folder)}]

    def close(self) -> None:
        while self.parts:
            self.parts.pop().release()

    def _adopt(self) -> None:
        found = []
        with suppress(OSError):
            for name in os.listdir(self._folder):
                with suppress(OSError):
                    part = Part(f"{self._folder}/{name}")
                    if part.load():
                        found.append(part)
                    else:
                        part.remove()
        unclaimed = {segment.name for segment in self._snapshot.segments}
        for part in sorted(found, key=lambda part: (-len(part.manifest.segments), part.folder)):
            if unclaimed.issuperset(part.manifest.segments):
                unclaimed.difference_update(part.manifest.segments)
                self.parts.append(part)
            else:
                part.remove()

    def _discard_damaged(self, parts: Sequence[Part], tables: Sequence[type[Fact]]) -> bool:
        damaged = [part for part in parts if not part.is_intact(tables)]
        self._remove(damaged)
        return bool(damaged)

    def _remove(self, parts: list[Part]) -> None:
        for part in parts:
            self.parts.remove(part)
            part.remove()

    def _missing(self) -> list[Segment]:
        indexed = {name for part in self.parts for name in part.manifest.segments}
        return [segment for segment in self._snapshot.segments if segment.name not in indexed]

    def _worth_indexing(self, segments: list[Segment]) -> bool:
        if len(segments) > LOOSE_SEGMENTS:
            return True
        return sum(layout.size(layout.path(self._snapshot.directory, each.name)) for each in segments) > LOOSE_BYTES

    def _build(self, connection: duckdb.DuckDBPyConnection, segments: list[Segment]) -> None:
        staged: dict[type[Fact], StagedRows] = {}
        names: list[str] = []
        with Progress("Indexing new evidence") as progress:
            for done, segment in enumerate(segments, 1):
                progress.share = done / len(segments)
                found = segment.read()
                # A damaged segment stays loose, so that every reader meets its damage.
                if not segment.damaged:
                    names.append(segment.name)
                    for table, fields in columns.drop_runs(found, self._snapshot.erased).items():
                        if table not in staged:
                            staged[table] = StagedRows(table, self._scratch)
                        staged[table].add(fields)
                if names and (done == len(segments) or sum(rows.count for rows in staged.values()) >= PART_ROWS):
                    self._add(connection, {table: rows.select() for table, rows in staged.items()}, names)
                    for rows in staged.values():
                        rows.discard()
                    staged, names = {}, []

    def _mergeable(self) -> list[Part] | None:
        """Parts of like size, so that a row is rewritten only a few times as the store grows."""
        by_size: dict[int, list[Part]] = defaultdict(list)
        for part in self.parts:
            if part.manifest.rows < PART_ROWS // PARTS_TO_MERGE:
                group = by_size[part.manifest.rows.bit_length() // 2]
                group.append(part)
                if len(group) == PARTS_TO_MERGE:
                    return group
        return None

    def _merge(self, connection: duckdb.DuckDBPyConnection, group: list[Part]) -> None:
        selects = {table: select for table in TABLES if (select := _scan(group, table))}
        self._add(connection, selects, [name for part in group for name in part.manifest.segments])
        self._remove(group)

    def _add(
        self, connection: duckdb.DuckDBPyConnection, selects: Mapping[type[Fact], str], segments: list[str]
    ) -> None:
        # DuckDB's threads cannot act as the store's owner, so root builds a part elsewhere and leaves a copy.
        if owner.other_user(self._snapshot.directory):
            self.parts.append(part := _new_part(self._scratch, connection, selects, segments))
            names = sorted(os.listdir(part.folder), key=lambda name: name == _MANIFEST)
            files = {name: layout.read(f"{part.folder}/{name}") for name in names}
            with suppress(OSError), owner.Acting(self._snapshot.directory):
                self._admit(segments)
                os.mkdir(copy := f"{self._folder}/{os.path.basename(part.folder)}", 0o700)
                for name, data in files.items():
                    layout.write(f"{copy}/{name}", data, durable=False)
            return
        try:
            self._admit(segments)
            self.parts.append(_new_part(self._folder, connection, selects, segments))
        except (OSError, duckdb.IOException):
            self.parts.append(_new_part(self._scratch, connection, selects, segments))

    def _admit(self, segments: list[str]) -> None:
        """What was erased or expired since the snapshot was taken must not come back into the store."""
        for name in segments:
            os.stat(layout.path(self._snapshot.directory, name))
        with suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)


def _new_part(
    parent: str, connection: duckdb.DuckDBPyConnection, selects: Mapping[type[Fact], str], segments: list[str]
) -> Part:
    folder = f"{parent}/{os.urandom(8).hex()}"
    os.mkdir(folder, 0o700)
    part = Part(folder)
    try:
        part.write(connection, selects, segments)
    except BaseException:
        part.remove()
        raise
    return part


def _scan(parts: Iterable[Part], table: type[Fact]) -> str | None:
    # DuckDB reads a path as a pattern, and a project's folder may be called `app[1]`.
    files = [literal(glob.escape(file)) for part in parts if (file := part.file(table))]
    return f"FROM read_parquet([{', '.join(files)}], hive_partitioning = false)" if files else None


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return checksum
