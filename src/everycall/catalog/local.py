"""A store's directory as a source of relations."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any, Self

import duckdb
import msgspec

from everycall import settings
from everycall.catalog import CATALOG_VERSION, supplied
from everycall.catalog.binding import Binding, stored_name
from everycall.evidence import layout, sealed, tape, values
from everycall.evidence.facts import TABLES, Dump, Fact, ModelRequest, Run, Usage
from everycall.store import snapshot
from everycall.store.columnar import RowType, StagedRows, as_columns
from everycall.store.files import Files
from everycall.store.index import Index

# The facts from which supplied rows are worked out.
_SUPPLIED_FROM: dict[RowType, tuple[type[Fact], ...]] = {
    supplied.Price: (Usage, ModelRequest),
    supplied.TapeEvent: (Dump,),
}


class LocalSource:
    """One snapshot of a store, for one query at a time. Close it, or use it in `with`."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        with ExitStack() as opened:
            self._snapshot = opened.enter_context(snapshot.take(directory))
            self._scratch = opened.enter_context(tempfile.TemporaryDirectory(prefix="everycall-rows-"))
            self._index = Index(self._snapshot, self._scratch)
            opened.callback(self._index.close)
            self._opened = opened.pop_all()
        self._open_runs: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    @property
    def damage(self) -> Sequence[tuple[str, str]]:
        """(file, reason) for each damaged file that has been read so far."""
        return self._snapshot.damage

    def bind(
        self,
        connection: duckdb.DuckDBPyConnection,
        names: Iterable[str],
        dump_ids: Collection[str] | None = None,
        columns: Collection[str] | None = None,
    ) -> list[str]:
        """Make the named relations queryable, and return the directories that DuckDB will read.

        With `dump_ids`, `tape_events` holds those dumps only. With `columns`, other columns may be absent.
        """
        binding = Binding(names, columns, self._snapshot.live_sessions, bool(self._snapshot.erased))
        needed = binding.needed.union(*(_SUPPLIED_FROM.get(row_type, ()) for row_type in binding.needed))
        self._store_facts(connection, [table for table in TABLES if table in needed])
        # Damage is found by reading, so it goes last.
        for row_type in sorted(needed.difference(TABLES), key=lambda row_type: row_type is supplied.Damage):
            staged = StagedRows(row_type, self._scratch)
            if row_type is supplied.TapeEvent:
                self._stage_events(staged, connection, dump_ids)
            else:
                staged.add(as_columns(row_type, self._supply(row_type, connection)))
            _store(connection, row_type, staged)
        binding.create(connection)
        return self._index.readable()

    def load_values(self, cids: Iterable[str]) -> dict[str, bytes | str]:
        """Each value's JSON text (bytes), or the state (str) that says why it is unavailable."""
        hashes = {cid: bytes.fromhex(cid[1:]) for cid in cids}
        found = values.assemble(hashes.values(), self._snapshot.load_nodes)
        return {cid: found[digest] for cid, digest in hashes.items()}

    def describe(self) -> dict[str, Any]:
        """The outcome's `snapshot`."""
        if self._open_runs is None:
            self._tail(())
        return {
            "catalogVersion": CATALOG_VERSION,
            "generation": self._snapshot.generation,
            "projectedThrough": f"{datetime.fromtimestamp(self._snapshot.taken_at / 1e9, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            "openRuns": self._open_runs,
        }

    def _tail(self, tables: Collection[type[Fact]]) -> snapshot.Columns:
        tail = self._snapshot.tail({Run, *tables})
        runs = tail.get(Run, {"run_id": [], "status": [], "open_calls": []})
        self._open_runs = sum(
            (status == "running" or open_calls > 0) and run_id[-16:] in self._snapshot.live_sessions
            for run_id, status, open_calls in zip(runs["run_id"], runs["status"], runs["open_calls"], strict=True)
        )
        return tail

    def _store_facts(self, connection: duckdb.DuckDBPyConnection, tables: list[type[Fact]]) -> None:
        if not tables:
            return
        self._index.update(connection, tables)
        staged = {table: StagedRows(table, self._scratch) for table in tables}
        for found in (self._tail(tables), *(segment.read(staged) for segment in self._index.loose)):
            for table, rows in staged.items():
                rows.add(found.get(table, {}))
        for table, rows in staged.items():
            _store(connection, table, rows, self._index.select(table))

    def _supply(self, row_type: RowType, connection: duckdb.DuckDBPyConnection) -> Iterable[msgspec.Struct]:
        match row_type:
            case supplied.ErasedRun:
                return map(supplied.ErasedRun, self._snapshot.erased)
            case supplied.StoredDump:
                return map(supplied.StoredDump, self._snapshot.dump_ids)
            case supplied.StoreFile:
                return (supplied.StoreFile(*file) for file in self._snapshot.files)
            case supplied.Damage:
                return self._damage_by_session()
            case supplied.Reading:
                return [supplied.Reading(self._snapshot.taken_at, int(settings.load().feedback_window * 1e9))]
        assert row_type is supplied.Price
        return _prices(connection)

    def _damage_by_session(self) -> Iterator[supplied.Damage]:
        for file, reason in self.damage:
            sessions: Sequence[str | None] = [None]
            if layout.kind(file) in ("segment", "journal"):
                sessions = [file.partition(".")[0]]
            if layout.kind(file) == "segment":
                with Files(self._snapshot.directory).reader(file) as reader:
                    header = sealed.read_header(reader)
                sessions = header.sessions if header and header.sessions else sessions
            for session in sessions:
                yield supplied.Damage(file, reason, session, self._snapshot.taken_at)

    def _stage_events(
        self, staged: StagedRows, connection: duckdb.DuckDBPyConnection, dump_ids: Collection[str] | None
    ) -> None:
        dumps = connection.execute(f"SELECT dump_id, run_id, revision_id FROM {stored_name(Dump)}").fetchall()
        for dump_id, run_id, revision_id in dumps:
            if (dump_ids is None or dump_id in dump_ids) and run_id not in self._snapshot.erased:
                events = tape.events(self._snapshot.read_dump(dump_id))
                count = len(events)
                fields = dict(zip(tape.Event._fields, zip(*events, strict=True), strict=False))
                of_dump = {"dump_id": [dump_id] * count, "revision_id": [revision_id] * count}
                staged.add({**of_dump, "seq": list(range(count)), **fields})


def _store(
    connection: duckdb.DuckDBPyConnection, row_type: RowType, staged: StagedRows, indexed: str | None = None
) -> None:
    name, select = stored_name(row_type), staged.select()
    if indexed and staged.count:
        loose = f'"loose {row_type.__name__}"'
        connection.execute(f"CREATE TABLE {loose} AS {select}; CREATE VIEW {name} AS {indexed} UNION ALL FROM {loose}")
    else:
        connection.execute(f"CREATE {'TABLE' if staged.count else 'VIEW'} {name} AS {indexed or select}")
    staged.discard()


def _prices(connection: duckdb.DuckDBPyConnection) -> Iterator[supplied.Price]:
    from everycall.catalog import prices

    uses = " UNION ".join(
        f"SELECT provider, model, started_at // {prices.SLOT_NS} FROM {stored_name(table)}"
        for table in _SUPPLIED_FROM[supplied.Price]
    )
    slots = defaultdict(list)
    for provider, model, slot in connection.execute(f"{uses} ORDER BY ALL").fetchall():
        slots[provider, model].append(slot)
    return prices.prices(settings.load().root, slots)
