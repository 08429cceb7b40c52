"""What is read of one table of facts: ClickHouse's query, and DuckDB's view of its result as facts again."""

from collections.abc import Collection

from everycall.evidence.facts import BUCKET_BITS, DICTIONARY, TIME_FIELDS, Fact
from everycall.hosted.pushdown.filters import Filter
from everycall.hosted.pushdown.rollups import EXTREMES, SUM, Rollup
from everycall.hosted.warehouse import is_json
from everycall.store.reading.columnar import column_types

_OVERFLOW = "a total is too large for one fact"
# DuckDB still adds a few of these up in 64 bits.
_LARGEST_TOTAL = 1 << 59


class Scan:
    """Facts that meet all the filters of any of `alternatives`, with the fields among `words`. Others read NULL."""

    def __init__(self, table: type[Fact], words: Collection[str], alternatives: list[list[Filter]]) -> None:
        self.rollup: Rollup | None = None
        self._table = table
        self._types = column_types(table)
        self._alternatives = alternatives
        wanted = {*words, "session_id"}
        for role in table.VALUES:
            # Whether a value is withheld depends on its state, its cid and its fact's time together.
            if not wanted.isdisjoint(pair := (f"{role}_state", f"{role}_cid")):
                wanted.update(pair, [next(name for name in TIME_FIELDS if name in self._types)])
        self._fields = [name for name in self._types if name in wanted] or list(self._types)[-1:]

    def for_clickhouse(self, rows: str) -> str:
        """`rows` is a FROM and a WHERE."""
        if self._alternatives and all(self._alternatives):
            rows += f" AND ({' OR '.join(' AND '.join(each.sql for each in some) for some in self._alternatives)})"
        if (rollup := self.rollup) is None:
            distinct = "DISTINCT " * (self._table in DICTIONARY)
            return f"SELECT {distinct}{', '.join(f'`{name}`' for name in self._fields)} FROM {rows}"
        keys = [f"`{name}`" for name in sorted(rollup.keys)]
        outputs = ["toInt64(count()) AS facts", *keys, *(f"min(`{name}`) AS `{name}`" for name in rollup.samples)]
        for name, role in rollup.measures.items():
            if role == SUM:
                total = f"sum(toInt128(`{name}`))"
                check = f"throwIf(ifNull(abs({total}), 0) > {_LARGEST_TOTAL}, '{_OVERFLOW}')"
                outputs += [f"toInt64({total}) + {check} AS `{name}`", f"toInt64(count(`{name}`)) AS `{name} count`"]
            elif role == EXTREMES:
                outputs += [f"min(`{name}`) AS `{name}`", f"max(`{name}`) AS `{name} max`"]
            else:
                buckets = f"arrayMap(entry -> bitAnd(entry, {(1 << BUCKET_BITS) - 1}), `{name}`)"
                merged = f"sumMap({buckets}, arrayMap(entry -> bitShiftRight(entry, {BUCKET_BITS}), `{name}`))"
                entry = f"toInt64(calls * {1 << BUCKET_BITS} + bucket)"
                outputs.append(f"arrayMap((bucket, calls) -> {entry}, ({merged}).1, ({merged}).2) AS `{name}`")
        keys += [f"intDiv(`{name}`, 60000000000)" for name in sorted(rollup.by_minute)]
        grouping = f" GROUP BY {', '.join(keys)}" if keys else ""
        return f"SELECT {', '.join(outputs)} FROM {rows}{grouping} HAVING count() > 0"

    def overflowed(self, error: Exception) -> bool:
        return self.rollup is not None and _OVERFLOW in str(error)

    def for_duckdb(self, result: str) -> str:
        """A group that has to be counted is spread out again: its first fact holds the totals, and the rest nothing."""
        cells = {name: f'"{name}"' for name in self._fields}
        if rollup := self.rollup:
            cells = {name: f'"{name}"' for name in (*rollup.keys, *rollup.samples, *rollup.measures)}
        if rollup and rollup.counted:
            result = f"(SELECT *, unnest(range(facts)) AS place FROM {result})"
            for name, role in rollup.measures.items():
                rest = {SUM: f'CASE WHEN place < "{name} count" THEN 0 END', EXTREMES: f'"{name} max"'}.get(role, "[]")
                cells[name] = f'CASE WHEN place = 0 THEN "{name}" ELSE {rest} END'
        # A settled fact's process counts as gone, which is what an id of no process gives.
        cells.setdefault("run_id", "''")
        outputs = ", ".join(
            f'{cells.get(name, "NULL")}{"::JSON" * is_json(kind)}::{kind} AS "{name}"'
            for name, kind in self._types.items()
        )
        return f"SELECT {outputs} FROM {result}"
