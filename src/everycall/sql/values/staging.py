"""The temporary tables of one query: intermediate results, and the values loaded for them."""

from itertools import count

from everycall.sql.dialect import quoted
from everycall.sql.engine import Engine
from everycall.sql.outcome import Evaluations
from everycall.sql.values.paths import Step, comparable_lines, follow, parse_comparable
from everycall.sql.values.reader import Reader
from everycall.sql.values.terms import Read

HANDLES_AT_ONCE = 250_000


class Staging:
    """With `dry`, as for --explain, every table is left empty and no value is loaded."""

    def __init__(self, engine: Engine, reader: Reader, dry: bool) -> None:
        self.steps: list[tuple[str, str]] = []
        self.reads: list[Read] = []
        self._engine = engine
        self._reader = reader
        self._dry = dry
        self._numbers = count(1)

    def name(self, stem: str) -> str:
        return f"{stem} #{next(self._numbers)}"

    def keep(self, sql: str) -> str:
        """Run a query once, so that all who read it see the same rows. Returns a table's name."""
        name = self.name("kept")
        self.steps.append((f"keep as {quoted(name)}", sql))
        self._create(name, sql)
        return name

    def load(self, probe: str, paths: dict[str, tuple[Step, ...]]) -> tuple[str, list[Read]]:
        """Load the named paths of each handle that `probe` gives, into a table that also has `handle`."""
        wanted, loaded = self.name("wanted"), self.name("loaded")
        self.steps.append((f"load {', '.join(paths)} into {quoted(loaded)}, for each distinct handle of", probe))
        # In order of handle, the paths into one value fall into the same batch.
        distinct = f'SELECT handle, count(*) AS "rows" FROM ({probe}) WHERE handle IS NOT NULL GROUP BY handle'
        self._create(wanted, f"SELECT *, row_number() OVER (ORDER BY handle) AS place FROM ({distinct})")
        columns = "".join(f", NULL::VARCHAR AS {quoted(name)}" for name in paths)
        self._engine.execute(f"CREATE TEMP TABLE {quoted(loaded)} AS SELECT * {columns} FROM {quoted(wanted)} LIMIT 0")
        start = 0
        while handles := self._handles(wanted, start):
            for values in self._reader.batches(handles, parse_comparable):
                self._insert(wanted, loaded, start, values, list(paths.values()))
                start += len(values)
        reads = [self._count(loaded, name) for name in paths]
        self.reads += reads
        return loaded, reads

    def evaluations(self) -> Evaluations:
        total = Evaluations()
        for read in self.reads:
            total.attempted += read.attempted
            total.unavailable.update(read.inexact if read.needed_whole else read.unknown)
        return total

    def _create(self, name: str, sql: str) -> None:
        self._engine.execute(f"CREATE TEMP TABLE {quoted(name)} AS SELECT * FROM ({sql}){' LIMIT 0' * self._dry}")

    def _handles(self, wanted: str, start: int) -> list[str]:
        [(text,)] = self._engine.execute(
            f"SELECT string_agg(handle, chr(10) ORDER BY place) FROM {quoted(wanted)} WHERE place BETWEEN ? AND ?",
            start + 1,
            start + HANDLES_AT_ONCE,
        ).fetchall()
        return text.split("\n") if text else []

    def _insert(
        self, wanted: str, loaded: str, start: int, values: list[object], paths: list[tuple[Step, ...]]
    ) -> None:
        texts = []
        for steps in paths:
            parts = values
            for step in steps:
                parts = [follow(part, step) for part in parts]
            texts.append(comparable_lines(parts).decode())
        # DuckDB writes the JSON again, so that it spells escapes and exponents as it does for ordinary columns.
        parts_sql = "".join(", json(nullif(unnest(string_split(?, chr(10))), 'null'))::VARCHAR" for _ in paths)
        self._engine.execute(
            f"INSERT INTO {quoted(loaded)} SELECT * FROM {quoted(wanted)}"
            f" JOIN (SELECT unnest(range({start + 1}, {start + len(values) + 1})) AS place {parts_sql}) USING (place)",
            *texts,
        )

    def _count(self, loaded: str, name: str) -> Read:
        read = Read()
        states = f"value_unknown({quoted(name)}), value_inexact({quoted(name)})"
        totals = self._engine.execute(f'SELECT {states}, sum("rows") FROM {quoted(loaded)} GROUP BY 1, 2').fetchall()
        for unknown, inexact, rows in totals:
            read.attempted += rows
            for counts, state in ((read.unknown, unknown), (read.inexact, inexact)):
                if state:
                    counts[state] = counts.get(state, 0) + rows
        return read
