"""Run one query, from its text to its last row."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from everycall.sql.dialect import for_engine
from everycall.sql.engine import Engine
from everycall.sql.failures import explain_failure
from everycall.sql.outcome import Evaluations, QueryError
from everycall.sql.passes import Prepared, postgres_meanings, prepare
from everycall.sql.passes.relations import hide_columns
from everycall.sql.source import Source

type Row = tuple[Any, ...]

BATCH_ROWS = 2048


class Request(NamedTuple):
    sql: str
    params: Mapping[str, object]
    max_rows: int | None
    max_wall: float | None
    internal: bool
    explain: bool


class Batch(NamedTuple):
    """Rows, and the value reads made since the batch before."""

    rows: list[Row]
    evaluations: Evaluations


class Execution:
    def __init__(self, request: Request, open_source: Callable[[], Source]) -> None:
        self.columns: list[str] = []
        self.value_columns: list[str] = []
        self.snapshot: dict[str, Any] | None = None
        self.damage: Sequence[tuple[str, str]] = ()
        self._request = request
        self._open_source = open_source
        self._engine = Engine()

    def stop(self) -> None:
        self._engine.stop()

    def run(self, deliver: Callable[[Batch], None]) -> QueryError | None:
        prepared = None
        try:
            with closing(self._engine):
                prepared = prepare(self._request.sql, self._request.params, self._request.internal)
                source = self._open_source()
                try:
                    self._answer(prepared, source, deliver)
                finally:
                    self.snapshot, self.damage = source.describe(), list(source.damage)
        except Exception as error:
            return explain_failure(error, prepared)
        return None

    def _answer(self, prepared: Prepared, source: Source, deliver: Callable[[Batch], None]) -> None:
        engine = self._engine
        engine.confine(source.bind(engine.connection, list(prepared.relations), prepared.dump_ids))
        engine.offer(postgres_meanings.MACROS)
        hide_columns(prepared.tree, prepared.relations)
        sql = for_engine(prepared.tree)
        if self._request.explain:
            self.columns = ["step", "detail"]
            [(_, plan)] = engine.execute(f"EXPLAIN {sql}").fetchall()
            deliver(Batch([("tables", ", ".join(prepared.relations)), ("sql", sql), ("plan", plan)], Evaluations()))
            return
        cursor = engine.execute(sql)
        self.columns = _distinct_names([column[0] for column in cursor.description])
        deliver(Batch([], Evaluations()))
        allowed = self._request.max_rows
        while allowed != 0 and (rows := cursor.fetchmany(min(BATCH_ROWS, allowed or BATCH_ROWS))):
            engine.check_wanted()
            deliver(Batch(rows, Evaluations()))
            allowed = allowed and allowed - len(rows)
        if allowed == 0 and cursor.fetchone():
            message = f"The answer has more than {self._request.max_rows:,} rows."
            raise QueryError("row_budget", message, "Add a LIMIT or a filter, or raise --max-rows.")


def _distinct_names(names: list[str]) -> list[str]:
    """A repeated name gets a number, so that a row as a dict loses no column."""
    distinct: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in distinct or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        distinct.append(candidate)
    return distinct
