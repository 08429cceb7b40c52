"""The list of runs, with its filters and its search."""

from starlette.responses import Response

from everycall.web import period, selection
from everycall.web.search import search
from everycall.web.selection import LISTING, PAGE_ROWS, Cursor
from everycall.web.visit import Visit

SUGGESTIONS = """
SELECT list_slice(list(DISTINCT entrypoint), 1, 200) AS entrypoint,
       list_slice(list(DISTINCT revision_id), 1, 200) AS revision,
       list_slice(list(DISTINCT tenant), 1, 200) AS tenant, list_slice(list(DISTINCT feature), 1, 200) AS feature
FROM (SELECT entrypoint, revision_id, tenant, feature FROM runs ORDER BY started_at DESC LIMIT 5000) AS newest"""


def page(visit: Visit) -> Response:
    within = period.asked(visit)
    chosen, cursor = selection.asked(visit, within)
    # The page's own script asks again for the results alone.
    results_only = "x-results-only" in visit.request.headers
    suggestions = [] if results_only else visit.needed(SUGGESTIONS).rows
    if suggestions and not suggestions[0]["entrypoint"]:
        return visit.render("empty.html", issues=visit.issues())
    found = search(visit, chosen, cursor, text) if (text := visit.text("q")) else None
    if found:
        rest, sql = found.rest, LISTING.format(where="run_id IN :found", limit=PAGE_ROWS)
        listing = visit.needed(sql, {"found": list(found.matches)}) if found.matches else found.panel
    else:
        where, params = chosen.where(cursor)
        listing = visit.needed(LISTING.format(where=where, limit=PAGE_ROWS + 1), params)
        last = listing.rows[PAGE_ROWS - 1] if len(listing.rows) > PAGE_ROWS else None
        rest = Cursor(last["started_at"], last["run_id"]) if last else None
    return visit.render(
        "runs.html",
        period=within,
        ranges=period.NAMES,
        statuses=selection.STATUSES,
        ratings=selection.RATINGS,
        suggestions=suggestions[0] if suggestions else {},
        listing=listing,
        rows=listing.rows[:PAGE_ROWS],
        found=found,
        cursor=cursor,
        rest=rest,
        issues=visit.issues(within.issues_condition(), within.params),
    )
