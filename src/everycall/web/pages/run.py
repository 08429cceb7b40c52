"""One run: what failed it, then one of several views."""

from collections.abc import Callable
from datetime import timedelta

from starlette.exceptions import HTTPException
from starlette.responses import Response

from everycall.web import contexts, values
from everycall.web.lanes import Axis, lanes
from everycall.web.visit import Panel, Row, Visit

TIMELINE_CALLS = 300
LIST_ROWS = 50
RUN = """
SELECT run_id, parent_run_id, process_id, kind, entrypoint, revision_id, status, error_type, http_status, started_at,
       duration_ns, total_calls, total_errors, total_cancelled, calls_retained, threads_total, dumps_suppressed,
       llm_calls, retries, tool_calls, input_tokens, output_tokens, requests_without_usage, outcome, tenant, subject,
       feature, request_id, conversation_id, service, labels, structure_state, value_state, evidence_state
FROM runs
WHERE run_id = :run"""
# Each error with the calls that it ended. The one that failed the run comes first.
ERRORS = """
WITH ended AS (
    SELECT error_id, count(*) AS calls,
           bool_or(list_has_any(retention_reasons, ['root', 'promotion'])) AS escaped,
           list_slice(list(struct_pack(call_id := call_id, fqn := fqn) ORDER BY started_at DESC, ended_at),
                      1, 12) AS frames
    FROM retained_calls
    WHERE run_id = :run AND error_id IS NOT NULL
    GROUP BY error_id)
SELECT error_type, value['message'] AS message, escaped, throw_site_file, throw_site_line, frames, calls,
       count(*) OVER () AS listed
FROM ended JOIN errors USING (error_id)
ORDER BY escaped DESC, thrown_at DESC
LIMIT {limit}"""
CONTEXTS = """
SELECT node_id, parent_node_id, fqn, edge_kind, calls_started AS calls, calls_errored AS errors,
       calls_selected AS kept, inclusive_ns, self_ns, await_ns,
       recursion_folded OR overflow_reason IS NOT NULL AS merged, source_path || ':' || source_line AS called_at
FROM calling_contexts LEFT JOIN call_sites USING (revision_id, call_site_id)
WHERE run_id = :run
ORDER BY depth, node_id"""
ROOT_VALUES = "SELECT input, output FROM runs WHERE run_id = :run"
FEEDBACK = f"""
SELECT name, rating, comment, received_at, count(*) OVER () AS listed
FROM feedback
WHERE run_id = :run
ORDER BY received_at DESC
LIMIT {LIST_ROWS}"""
TIMELINE = f"""
SELECT call_id, fqn, thread_id, name AS thread, status, started_at, ended_at, duration_ns, retention_reasons,
       count(*) OVER () AS listed
FROM retained_calls
LEFT JOIN (SELECT thread_id, name FROM retained_threads WHERE run_id = :run) AS named USING (thread_id)
WHERE run_id = :run
ORDER BY started_at, call_id
LIMIT {TIMELINE_CALLS} OFFSET :skip"""
DUMPS = f"""
SELECT dump_id, trigger, ended_at, event_count, evidence_state, count(*) OVER () AS listed
FROM tape_dumps
WHERE run_id = :run
ORDER BY ended_at DESC
LIMIT {LIST_ROWS}"""
USAGE = """
SELECT provider, model, sum(llm_calls) AS requests, sum(retries) AS retries, sum(provider_errors) AS failed,
       sum(input_tokens) AS input_tokens, sum(cached_input_tokens) AS cached_input_tokens,
       sum(output_tokens) AS output_tokens, sum(cost_usd) AS cost_usd, sum(unpriced_requests) AS unpriced_requests
FROM llm_cost
WHERE run_id = :run
GROUP BY provider, model
ORDER BY requests DESC"""
REQUESTS = f"""
SELECT model_request_id, call_id, step, attempt, agent, provider, model, status, http_status, finish_reason,
       duration_ns, first_token_ns, input_tokens, cached_input_tokens, output_tokens, count(*) OVER () AS listed
FROM model_requests
WHERE {{where}}
ORDER BY started_at, step, attempt
LIMIT {LIST_ROWS} OFFSET :skip"""
TOOLS = f"""
SELECT name, call_id, status, error_type, duration_ns, args, result, count(*) OVER () AS listed
FROM tool_calls
WHERE run_id = :run
ORDER BY started_at
LIMIT {LIST_ROWS}"""
RELATED = f"""
SELECT run_id, entrypoint, status, error_type, started_at, duration_ns,
       CASE WHEN parent_run_id = :run THEN 'started by this run' ELSE 'started this run' END AS relation,
       count(*) OVER () AS listed
FROM runs
WHERE parent_run_id = :run OR run_id = :parent
ORDER BY started_at
LIMIT {LIST_ROWS}"""
CONVERSATION = f"""
SELECT run_id, entrypoint, status, started_at, outcome, input, output, count(*) OVER () AS listed
FROM runs
WHERE conversation_id = :conversation AND tenant IS NOT DISTINCT FROM :tenant
ORDER BY abs(epoch(started_at) - epoch(:started_at))
LIMIT {LIST_ROWS}"""


def find(visit: Visit) -> Panel:
    """The run that the address names."""
    missing = "The store holds no such run. It may have expired or been erased."
    return visit.needed(RUN, {"run": visit.path["run"]}, missing)


def page(visit: Visit) -> Response:
    heading = find(visit)
    run = heading.rows[0]
    view = visit.choice("view", VIEWS, "tree")
    limit = LIST_ROWS if view == "errors" else int(run["status"] == "failed" and run["total_errors"] > 0)
    return visit.render(
        f"run_{view}.html",
        heading=heading,
        run=run,
        view=view,
        errors=visit.panel(ERRORS.format(limit=limit), heading.params) if limit else None,
        feedback=visit.panel(FEEDBACK, heading.params),
        issues=visit.issues_of_run(run),
        **VIEWS[view](visit, run, {"run": run["run_id"], "skip": visit.number("skip")}),
    )


def _tree(visit: Visit, run: Row, params: Row) -> Row:
    panel = visit.needed(CONTEXTS, params)
    linked = contexts.link(panel.rows)
    if (focus := linked.get(visit.text("node"))) is None:
        raise HTTPException(404, "This run has no such calling context.")
    lines = contexts.lines(focus, params["skip"])
    return {
        "contexts": panel,
        "above": contexts.ancestors(focus),
        "lines": lines,
        "boxes": contexts.flame(lines),
        "flame_levels": contexts.FLAME_LEVELS,
    }


def _values(visit: Visit, run: Row, params: Row) -> Row:
    panel = visit.needed(ROOT_VALUES, params)
    return {"root": panel, "trees": {name: values.tree(value) for name, value in panel.rows[0].items()}}


def _timeline(visit: Visit, run: Row, params: Row) -> Row:
    calls = visit.panel(TIMELINE, params)
    ended = run["started_at"] + timedelta(microseconds=run["duration_ns"] / 1000)
    axis = Axis(run["started_at"], max([ended, *(row["ended_at"] or row["started_at"] for row in calls.rows)]))
    return {
        "calls": calls,
        "skip": params["skip"],
        "axis": axis,
        "lanes": lanes(calls.rows, axis),
        "dumps": visit.panel(DUMPS, params),
    }


def _models(visit: Visit, run: Row, params: Row) -> Row:
    return {
        "usage": visit.panel(USAGE, params),
        "requests": visit.panel(REQUESTS.format(where="run_id = :run"), params),
        "skip": params["skip"],
        "tools": visit.panel(TOOLS, params) if run["tool_calls"] else None,
    }


def _related(visit: Visit, run: Row, params: Row) -> Row:
    params = {**run, **params, "parent": run["parent_run_id"], "conversation": run["conversation_id"]}
    conversation = visit.panel(CONVERSATION, params) if run["conversation_id"] else None
    return {"related": visit.panel(RELATED, params), "conversation": conversation}


VIEWS: dict[str, Callable[[Visit, Row, Row], Row]] = {
    "tree": _tree,
    "values": _values,
    "timeline": _timeline,
    "models": _models,
    "errors": lambda visit, run, params: {},
    "related": _related,
}
