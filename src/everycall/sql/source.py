"""All that a query needs of the place where the evidence is kept."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import duckdb
from sqlglot import exp


class Source(Protocol):
    """One fixed snapshot. `catalog.local.LocalSource` is the one for a directory."""

    @property
    def damage(self) -> Sequence[tuple[str, str]]:
        """(file, reason) for each damaged file."""

    def bind(
        self,
        connection: duckdb.DuckDBPyConnection,
        names: Iterable[str],
        dump_ids: Collection[str] | None,
        columns: Collection[str],
        query: exp.Expr,
    ) -> Iterable[str]:
        """Make the relations queryable, with at least these columns. Returns the directories that DuckDB will read.

        Rows that cannot change the answer to `query` may be left out.
        """

    def load_values(self, cids: Sequence[str]) -> Mapping[str, bytes | str]:
        """Each value's JSON text, or the state that says why there is none."""

    def describe(self) -> dict[str, Any]:
        """The outcome's `snapshot`."""
