"""Search recorded text from the newest run back, a stretch at a time, so that first results come quickly."""

import time
from typing import NamedTuple

from everycall.web.selection import PAGE_ROWS, Cursor, Selection
from everycall.web.visit import Panel, Row, Visit

FIRST_STRETCH = 300
LONGEST_STRETCH = 100_000
STRETCH_SECONDS = 1.0
EXCERPT_LEAD, EXCERPT_TAIL = 50, 110
# What each is called on the page, its relation and its value column.
PLACES = (
    ("error", "errors", "value"),
    ("answer", "model_requests", "response"),
    ("prompt", "model_requests", "request"),
    ("input", "runs", "input"),
    ("output", "runs", "output"),
)
STRETCH = """
SELECT min(started_at) AS oldest, count(*) AS runs
FROM (SELECT started_at FROM runs WHERE {where} ORDER BY started_at DESC LIMIT :size) AS newest"""
PLACE = """    SELECT run_id, '{place}' AS place,
           substr(value_text({column}), greatest(strpos(lower(value_text({column})), lower(:text)) - {lead}, 1),
                  {length}) AS excerpt
    FROM {relation}
    WHERE run_id IN (SELECT run_id FROM stretch) AND contains(lower(value_text({column})), lower(:text))"""
MATCHES = """
WITH stretch AS (
    SELECT run_id, started_at FROM runs
    WHERE {where}
      AND started_at >= :oldest),
found AS (
{places})
SELECT run_id, started_at, place, excerpt
FROM found JOIN stretch USING (run_id)
ORDER BY started_at DESC, run_id DESC, place
LIMIT {limit}"""


class Match(NamedTuple):
    place: str
    before: str
    text: str
    after: str


class Found(NamedTuple):
    """The matches of one stretch, by run. `rest` is where to go on, and `next_size` how many runs to take then."""

    panel: Panel
    matches: dict[str, Match]
    rest: Cursor | None
    next_size: int
    page_is_full: bool


def search(visit: Visit, selection: Selection, cursor: Cursor | None, text: str) -> Found:
    size = min(visit.number("stretch") or FIRST_STRETCH, LONGEST_STRETCH)
    where, params = selection.where(cursor)
    [stretch] = visit.needed(STRETCH.format(where=where), {**params, "size": size}).rows
    length = EXCERPT_LEAD + len(text) + EXCERPT_TAIL
    places = "\n    UNION ALL\n".join(
        PLACE.format(place=place, relation=relation, column=column, lead=EXCERPT_LEAD, length=length)
        for place, relation, column in PLACES
    )
    limit = PAGE_ROWS * len(PLACES)
    started = time.monotonic()
    panel = visit.needed(
        MATCHES.format(where=where, places=places, limit=limit), {**params, "oldest": stretch["oldest"], "text": text}
    )
    # Runs differ in size a thousandfold, so only the time taken can say how many to take next.
    growth = min(max(STRETCH_SECONDS / (time.monotonic() - started), 2 if size < 8 * FIRST_STRETCH else 1), 16)
    first_of_run: dict[str, Row] = {}
    for row in panel.rows:
        first_of_run.setdefault(row["run_id"], row)
    rows = list(first_of_run.values())[:PAGE_ROWS]
    matches = {row["run_id"]: _match(row, text) for row in rows}
    if len(first_of_run) > PAGE_ROWS or len(panel.rows) == limit:
        return Found(panel, matches, Cursor(rows[-1]["started_at"], rows[-1]["run_id"]), size, True)
    rest = Cursor(stretch["oldest"]) if stretch["runs"] == size else None
    return Found(panel, matches, rest, int(size * growth), False)


def _match(row: Row, text: str) -> Match:
    excerpt = row["excerpt"] if isinstance(row["excerpt"], str) else ""
    start = excerpt.lower().find(text.lower())
    end = start + len(text)
    if start < 0:
        return Match(row["place"], excerpt, "", "")
    return Match(row["place"], excerpt[:start], excerpt[start:end], excerpt[end:])
