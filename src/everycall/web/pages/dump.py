"""A saved tape: what every thread of the process was doing before the trigger."""

from starlette.responses import Response

from everycall.web.lanes import Axis, lanes
from everycall.web.pages import run
from everycall.web.visit import Visit

SHOWN_CALLS = 600
SHOWN_MARKS = 20
DUMP = """
SELECT dump_id, trigger, trigger_call_id, started_at, ended_at, event_count, evidence_state, incomplete_reasons
FROM tape_dumps
WHERE run_id = :run AND dump_id = :dump"""
# The trigger, the calls still open, then those that ended last.
CALLS = f"""
WITH events AS (SELECT * FROM tape_events WHERE dump_id = :dump AND call_id IS NOT NULL),
shown AS (
    SELECT call_id, min(run_id) AS run_id, min(thread_id) AS thread_id, min(fqn) AS fqn, min(at) AS started_at,
           max(at) FILTER (WHERE event = 'call_end') AS ended_at,
           max(status) FILTER (WHERE event = 'call_end') AS status,
           count(*) OVER () AS listed
    FROM events
    GROUP BY call_id
    ORDER BY coalesce(call_id = :trigger, false) DESC, ended_at DESC NULLS FIRST, call_id
    LIMIT {SHOWN_CALLS} OFFSET :skip),
marked AS (
    SELECT call_id, count(*) AS mark_count,
           list_slice(list(struct_pack(event := event, happened := at) ORDER BY seq DESC), 1, {SHOWN_MARKS}) AS marks
    FROM events
    WHERE event NOT IN ('call_start', 'call_end') AND call_id IN (SELECT call_id FROM shown)
    GROUP BY call_id)
SELECT shown.*, marks, mark_count, name AS thread,
       call_id IN (SELECT call_id FROM retained_calls WHERE run_id IN (SELECT run_id FROM shown)) AS kept
FROM shown
LEFT JOIN marked USING (call_id)
LEFT JOIN (SELECT thread_id, name FROM retained_threads) AS named USING (thread_id)"""


def page(visit: Visit) -> Response:
    of_run = run.find(visit).rows[0]
    params = {"run": of_run["run_id"], "dump": visit.path["dump"], "skip": visit.number("skip")}
    heading = visit.needed(DUMP, params, "This run has no such dump.")
    dump = heading.rows[0]
    calls = visit.panel(CALLS, {**params, "trigger": dump["trigger_call_id"]})
    ended = [row for row in calls.rows if row["ended_at"]]
    axis = Axis(dump["started_at"], dump["ended_at"])
    if calls.hidden and ended:
        # Only in this stretch is every call drawn.
        axis = Axis(min(row["ended_at"] for row in ended), max(row["ended_at"] for row in ended))
    elif not visit.text("whole"):
        axis = Axis(min(max(axis.start, of_run["started_at"]), axis.end), axis.end)
    in_view = [row for row in calls.rows if (row["ended_at"] or axis.end) >= axis.start]
    trigger_ends = (row["ended_at"] for row in ended if row["call_id"] == dump["trigger_call_id"])
    triggered_at = next(trigger_ends, dump["ended_at"])
    return visit.render(
        "dump.html",
        run=of_run,
        heading=heading,
        dump=dump,
        calls=calls,
        earlier=len(calls.rows) - len(in_view),
        skip=params["skip"],
        axis=axis,
        triggered_at=triggered_at,
        lanes=lanes(in_view, axis),
        issues=visit.issues_of_run(of_run),
    )
