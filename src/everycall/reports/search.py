"""Search recorded text from the newest run back, a stretch at a time, so that first results come quickly."""

import time
from typing import NamedTuple

from everycall.reports import PAGE_ROWS, Reader, Report, Row
from everycall.reports.runs import Cursor, RunFilter

FIRST_STRETCH = 300
LONGEST_STRETCH = 100_000
STRETCH_SECONDS = 2.0
EXCERPT_LEAD, EXCERPT_TAIL = 50, 110
PLACES = 5
STRETCH = """
SELECT min(started_at) AS oldest, count(*) AS runs
FROM (SELECT started_at FROM runs WHERE {where} ORDER BY started_at DESC LIMIT :size) AS newest"""
# What is part of a run is never older than it, and saying so spares a scan of the older rows.
MATCHES = """
WITH stretch AS (
    SELECT run_id, started_at, input, output FROM runs
    WHERE {where}
      AND started_at >= :oldest),
requests AS (
    SELECT run_id, stretch.started_at, request, response FROM model_requests JOIN stretch USING (run_id)
    WHERE model_requests.started_at >= :oldest),
texts AS (
    SELECT run_id, started_at, 'error' AS place, value AS content FROM errors JOIN stretch USING (run_id)
    UNION ALL SELECT run_id, started_at, 'answer', response FROM requests
    UNION ALL SELECT run_id, started_at, 'prompt', request FROM requests
    UNION ALL SELECT run_id, started_at, 'input', input FROM stretch
    UNION ALL SELECT run_id, started_at, 'output', output FROM stretch),
found AS (
    SELECT run_id, started_at, place, content FROM texts
    WHERE contains(lower(value_text(content)), lower(:text))
    ORDER BY started_at DESC, run_id DESC, place
    LIMIT {limit})
SELECT run_id, started_at, place,
       substr(value_text(content), greatest(strpos(lower(value_text(content)), lower(:text)) - {lead}, 1), {length})
           AS excerpt
FROM found
ORDER BY started_at DESC, run_id DESC, place"""


class Match(NamedTuple):
    place: str
    before: str
    text: str
    after: str


class Found(NamedTuple):
    """The matches of one stretch, by run. `rest` is where to go on, and `next_size` how many runs to take then."""

    report: Report
    matches: dict[str, Match]
    rest: Cursor | None
    next_size: int
    page_is_full: bool


def search(reader: Reader, chosen: RunFilter, text: str, size: int = 0) -> Found:
    size = min(size or FIRST_STRETCH, LONGEST_STRETCH)
    where, params = chosen.condition(), chosen.params
    [stretch] = reader.require(STRETCH.format(where=where), {**params, "size": size}).rows
    length = EXCERPT_LEAD + len(text) + EXCERPT_TAIL
    limit = PAGE_ROWS * PLACES
    sql = MATCHES.format(where=where, limit=limit, lead=EXCERPT_LEAD, length=length)
    started = time.monotonic()
    report = reader.require(sql, {**params, "oldest": stretch["oldest"], "text": text})
    # Runs differ in size a thousandfold, so only the time taken can say how many to take next.
    took = time.monotonic() - started
    growth = min(max(STRETCH_SECONDS / took, 2), 16) if took < 2 * STRETCH_SECONDS else 1
    first_of_run: dict[str, Row] = {}
    for row in report.rows:
        first_of_run.setdefault(row["run_id"], row)
    rows = list(first_of_run.values())[:PAGE_ROWS]
    matches = {row["run_id"]: _match(row, text) for row in rows}
    if len(first_of_run) > PAGE_ROWS or len(report.rows) == limit:
        return Found(report, matches, Cursor(rows[-1]["started_at"], rows[-1]["run_id"]), size, True)
    rest = Cursor(stretch["oldest"]) if stretch["runs"] == size else None
    return Found(report, matches, rest, int(size * growth), False)


def _match(row: Row, text: str) -> Match:
    excerpt = row["excerpt"] if isinstance(row["excerpt"], str) else ""
    start = excerpt.lower().find(text.lower())
    end = start + len(text)
    if start < 0:
        return Match(row["place"], excerpt, "", "")
    # A value's text has a line for each key and string, and only the matching one is of interest.
    before, after = excerpt[:start].rpartition("\n")[2], excerpt[end:].partition("\n")[0]
    return Match(row["place"], before, excerpt[start:end], after)
