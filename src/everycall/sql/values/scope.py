"""The FROM clause of one SELECT, and the rows of it that can still reach the answer."""

from dataclasses import dataclass, field

from sqlglot import exp

from everycall.sql.dialect import quoted
from everycall.sql.values.shapes import Kind
from everycall.sql.values.terms import Value


@dataclass
class Condition:
    sql: str
    unknown: str | None
    aliases: set[str]


@dataclass
class Table:
    alias: str
    sql: str
    kinds: dict[str, Kind]
    join: str = "JOIN"
    on: list[Condition] = field(default_factory=list)
    # The other tables whose columns it reads.
    needs: set[str] = field(default_factory=set)
    # Whether an outer join can stand NULLs in for it.
    optional: bool = False
    # Whether reading it twice could give other rows.
    unrepeatable: bool = False
    doubt: str | None = None
    monotone: bool = True
    loaded: dict[str, Value] = field(default_factory=dict)

    def attach(self, loaded: str, column: str) -> None:
        match = f"{quoted(loaded)}.handle = {quoted(self.alias)}.{quoted(column)}"
        self.sql = f"({self.sql} LEFT JOIN {quoted(loaded)} ON {match})"


class Scope:
    """`filters` are the conditions of WHERE that are compiled so far and give the same result each time."""

    def __init__(self, parent: "Scope | None") -> None:
        self.parent = parent
        self.tables: list[Table] = []
        self.filters: list[Condition] = []
        # Set while an outer join's condition waits for values: until then the joined rows are not known.
        self.joins_pending = False

    def table_of(self, column: exp.Column) -> Table | None:
        found = next((table for table in self.tables if table.alias == column.table), None)
        return found or (self.parent.table_of(column) if self.parent else None)

    def kind_of(self, column: exp.Column) -> Kind:
        table = self.table_of(column)
        return table.kinds.get(column.name, Kind.ORDINARY) if table else Kind.ORDINARY

    def is_ordinary(self, column: exp.Column) -> bool:
        """Neither a handle, nor a loaded value, nor something that may be unknown."""
        table = self.table_of(column)
        return self.kind_of(column) is Kind.ORDINARY and not (table and column.name in table.loaded)

    def only_inner_joins(self) -> bool:
        return all(table.join == "JOIN" for table in self.tables)

    def from_clause(self, tables: list[Table] | None = None) -> str:
        if not self.tables:
            return "(SELECT 1)"
        first, *others = tables or self.tables
        return first.sql + "".join(f" {table.join} {table.sql} ON {conjunction(table.on)}" for table in others)

    def probe(self, table: Table, column: str, only: str = "true") -> str:
        """A query with one `handle` for each row that the conditions so far let through, NULL where `only` fails."""
        tables, filters = self._reaching(table)
        handle = f"CASE WHEN {only} THEN {quoted(table.alias)}.{quoted(column)} END"
        matching = self._matching(filters, set())
        return f"SELECT {handle} AS handle FROM {self.from_clause(tables)} WHERE {matching}"

    def _matching(self, filters: list[Condition], inner: set[str]) -> str:
        """The filters, of which those that use an outer query's columns must hold for some row of that query."""
        visible = inner | {table.alias for table in self.tables}
        here = conjunction([each for each in filters if each.aliases <= visible])
        outer = self.parent
        if not outer or outer.from_is_correlated():
            return here
        beyond = [*(each for each in filters if not each.aliases <= visible), *outer.filters]
        return f"{here} AND EXISTS (SELECT 1 FROM {outer.from_clause()} WHERE {outer._matching(beyond, visible)})"

    def from_is_correlated(self) -> bool:
        needed = [
            *(table.needs for table in self.tables),
            *(each.aliases for table in self.tables for each in table.on),
        ]
        return not set().union(*needed) <= {table.alias for table in self.tables}

    def _reaching(self, table: Table) -> tuple[list[Table], list[Condition]]:
        local = {each.alias for each in self.tables}
        if self.joins_pending:
            narrowing = [*([] if table.optional else self.filters), *(table.on if table.join in NARROWED else [])]
            return [table], [each for each in narrowing if each.aliases & local <= {table.alias}]
        if not self.only_inner_joins() or any(each.needs for each in self.tables):
            return self.tables, self.filters
        # A table that only a value ties to this one is left out: joining it here would pair every row with every row.
        tied = {table.alias}
        for _ in self.tables:
            tied = tied.union(*(each.aliases & local for each in self.filters if each.aliases & tied))
        filters = [each for each in self.filters if each.aliases & local <= tied]
        return [each for each in self.tables if each.alias in tied], filters


# Joins whose own condition alone decides which rows of the joined table are seen.
NARROWED = ("JOIN", "LEFT JOIN")


def conjunction(conditions: list[Condition]) -> str:
    return " AND ".join(f"({condition.sql})" for condition in conditions) or "true"
