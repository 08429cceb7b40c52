"""The SQL console, with the schema, the recipes and a CSV download."""

import csv
import io
import re
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO

from starlette.responses import Response, StreamingResponse

from everycall.catalog import GROUPS
from everycall.sql.cells import as_spreadsheet_text, from_text
from everycall.web.visit import HEADERS, QUERY_SECONDS, Visit

SHOWN_ROWS = 500
DOWNLOAD_ROWS = 1_000_000
FIRST_QUERY = "SELECT run_id, started_at, entrypoint, status\nFROM runs\nORDER BY started_at DESC\nLIMIT 20"
# Strings, quoted names, comments and casts are matched too, so that a colon inside one is passed over.
PARAMETER = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?(?:\*/|\Z)|::|:([A-Za-z_]\w*)""", re.DOTALL)


def page(visit: Visit) -> Response:
    sql, typed = visit.text("sql"), _typed_parameters(visit)
    ready = sql and all(typed.values())
    return visit.render(
        "console.html",
        sql=sql or FIRST_QUERY,
        typed=typed,
        result=visit.panel(sql, _parse(typed), SHOWN_ROWS) if ready else None,
        groups=GROUPS,
        recipes=recipes(),
        issues=visit.issues(),
    )


def download(visit: Visit) -> Response:
    """The whole answer is written before any is sent, so that a query which fails midway never looks like a file."""
    params = _parse(_typed_parameters(visit))
    answer = visit.session.stream(visit.text("sql"), params, max_rows=DOWNLOAD_ROWS, max_wall=QUERY_SECONDS)
    # The signature makes spreadsheets read it as UTF-8.
    file = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8-sig", "backslashreplace", "")  # noqa: SIM115
    writer = csv.writer(file, quoting=csv.QUOTE_NOTNULL)
    for number, rows in enumerate(answer.batches()):
        writer.writerows(map(_field, row) for row in (rows if number else [answer.columns, *rows]))
    if answer.error:
        file.close()
        raise answer.error
    state = answer.outcome["resultState"]
    disposition = f'attachment; filename="query{"" if state == "complete" else f"-{state}"}.csv"'
    headers = {**HEADERS, "content-disposition": disposition}
    return StreamingResponse(_blocks(file.detach()), headers=headers, media_type="text/csv")


@cache
def recipes() -> dict[str, list[tuple[str, str]]]:
    """The title and SQL of each recipe in the manual, by section."""
    manual = (Path(__file__).parents[1] / "recipes.md").read_text(encoding="utf-8")
    found = {}
    for section in manual.split("\n## ")[1:]:
        blocks = re.findall(r"\n\n((?:[^\n]+\n)+)\n```sql\n(.*?)\n```", section, re.DOTALL)
        titled = [(re.split(r"[.:](?:\s|$)", lead)[0].replace("`", ""), sql) for lead, sql in blocks]
        found[section.partition("\n")[0]] = titled
    return found


def _typed_parameters(visit: Visit) -> dict[str, str]:
    return {name: visit.text(f":{name}") for name in PARAMETER.findall(visit.text("sql")) if name}


def _parse(typed: dict[str, str]) -> dict[str, object]:
    return {name: from_text(text) for name, text in typed.items()}


def _field(cell: object) -> str | None:
    return None if cell is None else as_spreadsheet_text(cell)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while block := file.read(1 << 16):
            yield block
