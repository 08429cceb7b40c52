"""One kept call with its values, model requests and source; and the list of a function's kept calls."""

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from everycall.web import chat, period, source_lines, values
from everycall.web.pages import run
from everycall.web.selection import PAGE_ROWS
from everycall.web.visit import Row, Visit

SHOWN_MESSAGES = 30
CALL = """
SELECT call_id, parent_call_id, node_id, function_id, fqn, status, error_id, error_type, started_at, duration_ns,
       retention_reasons, args_taken_at, omitted_args, args_state, return_state, error_state, args, "return", error
FROM retained_calls
WHERE run_id = :run AND call_id = :call"""
FAMILY = f"""
SELECT call_id, fqn, status, duration_ns, call_id = :parent AS is_parent, count(*) OVER () AS listed
FROM retained_calls
WHERE run_id = :run AND (call_id = :parent OR parent_call_id = :call)
ORDER BY is_parent DESC, status = 'failed' DESC, started_at
LIMIT {PAGE_ROWS}"""
SOURCE = """
SELECT source_path, source_line, source_start, source_end, local_definition_hash,
       (SELECT min(first_seen_at) FROM revisions WHERE revision_id = :revision) AS first_seen_at,
       coalesce((SELECT min(throw_site_line) FROM errors WHERE run_id = :run AND throw_call_id = :call),
                (SELECT min(call_site_line) FROM calls
                 WHERE execution_id = :run AND parent_call_id = :call AND error_id = :error AND edge_kind = 'call'))
           AS raised_at
FROM functions
WHERE revision_id = :revision AND function_id = :function AND source_path IS NOT NULL"""
EXCHANGE = """
SELECT model_request_id, previous_model_request_id, step, attempt, model, request_state, response_state,
       request, response
FROM model_requests
WHERE run_id = :run AND model_request_id = :request"""
RETRIEVALS = f"""
SELECT chunk_ids, scores, corpus_version, tokens, count(*) OVER () AS listed
FROM retrievals
WHERE run_id = :run AND call_id = :call
ORDER BY started_at
LIMIT {PAGE_ROWS}"""
KEPT = f"""
SELECT run_id, call_id, fqn, status, error_type, started_at, duration_ns, retention_reasons, args,
       count(*) OVER () AS listed
FROM retained_calls
WHERE {{where}}
ORDER BY {{order}} DESC NULLS LAST, call_id
LIMIT {PAGE_ROWS} OFFSET :skip"""
FILTERS = {"fqn": "fqn", "status": "status", "run": "run_id", "node": "node_id"}
ORDERS = {"newest": "started_at", "slowest": "duration_ns"}


def page(visit: Visit) -> Response:
    of_run = run.find(visit).rows[0]
    params: Row = {"run": of_run["run_id"], "call": visit.path["call"], "skip": visit.number("skip")}
    panel = visit.needed(CALL, params, "This call was counted but not kept, so it has no page.")
    call = panel.rows[0]
    params |= {"parent": call["parent_call_id"], "revision": of_run["revision_id"], "function": call["function_id"]}
    source, excerpt = visit.panel(SOURCE, {**params, "error": call["error_id"]}), None
    for function in source.rows:
        excerpt = source_lines.excerpt(visit.project, function, function["raised_at"], function["first_seen_at"])
    return visit.render(
        "call.html",
        run=of_run,
        panel=panel,
        call=call,
        trees={name: values.tree(call[name], call[f"{name}_state"]) for name in ("args", "return", "error")},
        family=visit.panel(FAMILY, params),
        source=source,
        excerpt=excerpt,
        retrievals=visit.panel(RETRIEVALS, params) if "retrieval" in call["retention_reasons"] else None,
        model=_model(visit, params) if of_run["llm_calls"] else None,
        skip=params["skip"],
        issues=visit.issues_of_run(of_run),
    )


def _model(visit: Visit, params: Row) -> Row | None:
    requests = visit.panel(run.REQUESTS.format(where="run_id = :run AND call_id = :call"), params)
    if not requests.rows:
        return {"requests": requests, "exchange": None} if requests.failed else None
    # The last request usually carries the whole history.
    chosen = visit.text("request") or requests.rows[-1]["model_request_id"]
    exchange = visit.needed(EXCHANGE, {**params, "request": chosen}, "This run has no such model request.")
    row = exchange.rows[0]
    sent = chat.sent(row["request"])
    end = min(visit.number("messages") or len(sent), len(sent))
    start = max(end - SHOWN_MESSAGES, 0)
    return {
        "requests": requests,
        "exchange": exchange,
        "sent": sent[start:end],
        "earlier": start,
        "later": len(sent) - end,
        "next_end": end + SHOWN_MESSAGES,
        "answered": chat.answered(row["response"]),
        "shown_parts": chat.SHOWN_PARTS,
        "bodies": {name: values.tree(row[name], row[f"{name}_state"]) for name in ("request", "response")},
    }


def listing(visit: Visit) -> Response:
    within = period.asked(visit)
    given = {name: text for name in FILTERS if (text := visit.text(name))}
    if given.keys().isdisjoint(("fqn", "run")):
        raise HTTPException(400, "Name a function with `fqn`, or a run with `run`.")
    where = " AND ".join([*(f"{FILTERS[name]} = :{name}" for name in given), within.condition()])
    order = visit.choice("order", ORDERS, "newest")
    params = {**given, **within.params, "skip": visit.number("skip")}
    calls = visit.needed(KEPT.format(where=where, order=ORDERS[order]), params)
    if "node" in given and len(calls.rows) == 1 and not calls.hidden:
        return RedirectResponse(visit.url("runs", calls.rows[0]["run_id"], "calls", calls.rows[0]["call_id"]), 303)
    issues = visit.issues(within.issues_condition(), within.params)
    return visit.render("calls.html", calls=calls, order=order, orders=ORDERS, skip=params["skip"], issues=issues)
