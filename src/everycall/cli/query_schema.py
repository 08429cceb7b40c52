"""Print the catalog for `everycall query --schema`."""

from typing import Any

from everycall.catalog import RELATIONS, Relation
from everycall.cli.query_formats import Csv
from everycall.sql.cells import as_json
from everycall.sql.passes.relations import find_relation


def print_schema(table: str | None, internal: bool, format_name: str) -> None:
    chosen = [find_relation(table.lower(), internal, [])] if table else RELATIONS.values()
    tables = [_describe(relation) for relation in chosen if internal or not relation.internal]
    if format_name == "json":
        print(as_json({"version": "v1", "relations": tables}))
    elif format_name == "jsonl":
        print(*map(as_json, tables), sep="\n")
    elif format_name == "csv":
        rows = [(each["name"], each["grain"], *column.values()) for each in tables for column in each["columns"]]
        Csv().write(["table", "grain", "column", "type", "nullable", "meaning"], rows)
    else:
        print(*map(_as_text, tables), sep="\n\n")


def table_text(name: str) -> str:
    """One public table, as `--schema --table` prints it."""
    return _as_text(_describe(find_relation(name.strip().lower(), False, [])))


def _describe(relation: Relation) -> dict[str, Any]:
    columns = [
        {
            "name": column.name,
            "type": column.type,
            "nullable": column.nullable,
            "meaning": column.meaning,
        }
        for column in relation.columns
        if not column.hidden
    ]
    return {"name": relation.name, "aliases": list(relation.aliases), "grain": relation.grain, "columns": columns}


def _as_text(table: dict[str, Any]) -> str:
    columns = [
        (each["name"], each["type"].lower() + "?" * each["nullable"], each["meaning"]) for each in table["columns"]
    ]
    name_width = max(len(name) for name, _, _ in columns)
    type_width = max(len(type_name) for _, type_name, _ in columns)
    lines = [f"  {name:{name_width}}  {type_name:{type_width}}  {meaning}" for name, type_name, meaning in columns]
    return "\n".join([f"{', or '.join([table['name'], *table['aliases']])}: {table['grain']}", *lines])
