"""The catalog's reference page. `python -m everycall.catalog.reference > docs/catalog.md` brings it up to date."""

from collections.abc import Iterator

from everycall.catalog import GROUPS, Relation

_INTRODUCTION = """\
# Catalog

Look up a table's columns here, or print them with `everycall query --schema --table runs`. Most questions need only
`runs`, `calling_contexts` (counts), `retained_calls` (values) and `model_requests`; [Recipes](recipes.md) shows
them in use. This page is generated from the declarations in `src/everycall/catalog/relations/`.

- Every table also answers to `<name>_v1`.
- A type that ends in `?` can be NULL. Times are in UTC, and `_ns` columns are nanoseconds.
- Ids are opaque text, except `function_id`. `session_id` is the process.
- A **bold** column is a captured value, loaded only when a query needs it.
- If a revision's dictionary file is damaged, its rows keep their counts. Their `fqn` and `path` read `<unknown>`, and
  what else the dictionary held is NULL.
"""


def markdown() -> str:
    contents = "".join(
        f"| {title} | {', '.join(f'[`{each.name}`](#{each.name})' for each in relations)} |\n"
        for title, relations in GROUPS.items()
    )
    sections = "".join(
        f"\n## {title}\n" + "".join(f"{line}\n" for relation in relations for line in _section(relation))
        for title, relations in GROUPS.items()
    )
    return f"{_INTRODUCTION}\n| Group | Tables |\n|---|---|\n{contents}{sections}"


def _section(relation: Relation) -> Iterator[str]:
    notes = [f"Also called `{name}`." for name in relation.other_names] + ["Needs `--internal`."] * relation.internal
    yield f"\n### {relation.name}\n\n{' '.join([relation.grain, *notes])}\n"
    yield "| Column | Type | Meaning |\n|---|---|---|"
    for column in relation.columns:
        if not column.hidden:
            name = f"**`{column.name}`**" if column.is_value else f"`{column.name}`"
            yield f"| {name} | {column.type}{'?' * column.nullable} | {column.meaning} |"


if __name__ == "__main__":
    print(markdown(), end="")
