"""Two revisions side by side, by function and by agent."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from everycall.evidence.histogram import BUCKET_BITS
from everycall.web.visit import Panel, Row, Visit

LISTED_REVISIONS = 200
RECENT_RUNS = 5_000
SHOWN_ROWS = 200
BUCKETS = 1 << BUCKET_BITS
REVISIONS = f"""
SELECT revision_id, first_seen_at, git_commit, compiler_id, coalesce(runs, 0) AS runs, count(*) OVER () AS listed
FROM revisions
LEFT JOIN (SELECT revision_id, count(*) AS runs FROM runs GROUP BY revision_id) AS counted USING (revision_id)
ORDER BY revision_id IN (:a, :b) DESC, first_seen_at DESC, revision_id
LIMIT {LISTED_REVISIONS}"""
CUTOFFS = """
SELECT (SELECT started_at FROM runs WHERE revision_id = :a ORDER BY started_at DESC LIMIT 1 OFFSET :last) AS since_a,
       (SELECT started_at FROM runs WHERE revision_id = :b ORDER BY started_at DESC LIMIT 1 OFFSET :last) AS since_b"""
COMPARED = """
WITH compared AS (
    SELECT run_id, revision_id, status, duration_ns, input_tokens, output_tokens, requests_without_usage, rating
    FROM runs LEFT JOIN (SELECT run_id, avg(rating) AS rating FROM feedback GROUP BY run_id) AS ratings USING (run_id)
    WHERE {where})"""
TOTALS = """
SELECT revision_id, 'All runs' AS name, count(*) AS calls,
       avg((status = 'failed')::int) FILTER (WHERE status <> 'running') AS failure_rate,
       percentile_disc(0.5) WITHIN GROUP (ORDER BY duration_ns) FILTER (WHERE status <> 'running') AS p50,
       percentile_disc(0.95) WITHIN GROUP (ORDER BY duration_ns) FILTER (WHERE status <> 'running') AS p95,
       avg(input_tokens + coalesce(output_tokens, 0)) AS tokens, sum(requests_without_usage) AS left_out,
       avg(rating) AS rating
FROM compared
GROUP BY revision_id"""
# Contexts are far too many to hold, so one pass merges those that are alike. Only rated runs are kept apart.
FUNCTIONS = f""",
alike AS (
    SELECT revision_id, fqn, node_id, local_definition_hash, duration_histogram, rated_run, rating,
           count(*) AS contexts, sum(calls_started) AS calls, sum(calls_errored) AS errors
    FROM calling_contexts
    JOIN (SELECT run_id, CASE WHEN rating IS NOT NULL THEN run_id END AS rated_run, rating FROM compared) AS run
        USING (run_id)
    WHERE definition_key IS NOT NULL AND revision_id IN (:a, :b)
    GROUP BY revision_id, fqn, node_id, local_definition_hash, duration_histogram, rated_run, rating),
counted AS (
    SELECT revision_id, fqn, max(local_definition_hash) AS definition, sum(calls) AS calls,
           sum(errors)::double / nullif(sum(calls), 0) AS failure_rate
    FROM alike GROUP BY revision_id, fqn),
buckets AS (
    SELECT revision_id, fqn, sum((entry >> {BUCKET_BITS}) * contexts)::bigint AS ended, entry % {BUCKETS} AS bucket
    FROM (SELECT revision_id, fqn, contexts, unnest(duration_histogram) AS entry FROM alike) AS entries
    GROUP BY revision_id, fqn, bucket),
timed AS (
    SELECT revision_id, fqn, duration_quantile([ended * {BUCKETS} + bucket], 0.5) AS p50,
           duration_quantile([ended * {BUCKETS} + bucket], 0.95) AS p95
    FROM buckets GROUP BY revision_id, fqn),
used AS (
    SELECT revision_id, fqn, sum(requests_without_usage) AS left_out,
           sum(tokens)::double / nullif(sum(llm_calls - requests_without_usage), 0) AS tokens
    FROM (SELECT run_id, node_id, input_tokens + coalesce(output_tokens, 0) AS tokens, llm_calls,
                 requests_without_usage FROM llm_usage) AS usage
    JOIN (SELECT run_id, revision_id FROM compared) AS run USING (run_id)
    JOIN (SELECT DISTINCT revision_id, node_id, fqn FROM alike) AS nodes USING (revision_id, node_id)
    GROUP BY revision_id, fqn),
rated AS (
    SELECT revision_id, fqn, avg(rating) AS rating
    FROM (SELECT DISTINCT revision_id, fqn, rated_run, rating FROM alike) AS once GROUP BY revision_id, fqn)
SELECT revision_id, fqn AS name, definition, calls, failure_rate, p50, p95, tokens, left_out, rating
FROM counted
LEFT JOIN timed USING (revision_id, fqn)
LEFT JOIN used USING (revision_id, fqn)
LEFT JOIN rated USING (revision_id, fqn)"""
AGENTS = """
SELECT revision_id, coalesce(agent, '(unnamed)') AS name, count(*) AS calls,
       string_agg(DISTINCT concat_ws(' ', model, prompt_version, instructions_hash, tool_schema_version), ','
                  ORDER BY concat_ws(' ', model, prompt_version, instructions_hash, tool_schema_version)) AS definition,
       avg((status = 'provider_error')::int) AS failure_rate,
       percentile_disc(0.5) WITHIN GROUP (ORDER BY duration_ns) AS p50,
       percentile_disc(0.95) WITHIN GROUP (ORDER BY duration_ns) AS p95,
       avg(input_tokens + coalesce(output_tokens, 0)) AS tokens,
       count(*) FILTER (WHERE status = 'succeeded' AND input_tokens IS NULL) AS left_out,
       avg(rating) FILTER (WHERE nth = 1) AS rating
FROM (SELECT revision_id, rating, agent, model, prompt_version, instructions_hash, tool_schema_version,
             request.status, request.duration_ns, request.input_tokens, request.output_tokens,
             row_number() OVER (PARTITION BY run_id, agent) AS nth
      FROM model_requests AS request JOIN compared USING (run_id)) AS attempts
GROUP BY revision_id, agent"""
CHANGES = ("changed", "only in B", "only in A", "", "same")


def page(visit: Visit) -> Response:
    params: Row = {"a": visit.text("a"), "b": visit.text("b"), "last": RECENT_RUNS - 1}
    listing = visit.needed(REVISIONS, params)
    known = {row["revision_id"]: row for row in sorted(listing.rows, key=lambda row: row["first_seen_at"])}
    if not known:
        return visit.render("empty.html", issues=visit.issues())
    params["b"] = params["b"] or next(reversed(known))
    params["a"] = params["a"] or next((each for each in reversed(known) if each != params["b"]), params["b"])
    if params["a"] not in known or params["b"] not in known:
        raise HTTPException(404, "The store holds no such revision.")
    a, b = known[params["a"]], known[params["b"]]
    sampled = max(a["runs"], b["runs"]) > RECENT_RUNS and not visit.choice("runs", ["all"])
    params |= visit.needed(CUTOFFS, params).rows[0] if sampled else {}
    sides = " OR ".join(
        f"(revision_id = :{side}{f' AND started_at >= :since_{side}' * bool(params.get(f'since_{side}'))})"
        for side in "ab"
    )
    compared = COMPARED.format(where=sides)
    queries = {"totals": TOTALS, "functions": FUNCTIONS, "agents": AGENTS} if a is not b else {}
    panels = {name: visit.panel(compared + sql, params) for name, sql in queries.items()}
    of_either = f"run_id IS NULL OR run_id IN (SELECT run_id FROM runs WHERE {sides})"
    return visit.render(
        "revisions.html",
        listing=listing,
        revisions=list(reversed(known.values())),
        a=a,
        b=b,
        recent_runs=RECENT_RUNS if sampled else None,
        panels=panels,
        pairs={name: _pairs(panel, params["a"], params["b"]) for name, panel in panels.items()},
        skip=visit.number("skip"),
        shown_rows=SHOWN_ROWS,
        issues=visit.issues(of_either, params),
    )


def _pairs(panel: Panel, a: str, b: str) -> list[Row]:
    """A row for each name with its two sides. What changed comes first, then what runs most."""
    sides: dict[str, dict[str, Row]] = {}
    for row in panel.rows:
        sides.setdefault(row["name"], {})[row["revision_id"]] = row
    pairs: list[Row] = [
        {"name": name, "a": found.get(a), "b": found.get(b), "change": _change(found.get(a), found.get(b))}
        for name, found in sorted(sides.items())
    ]
    return sorted(pairs, key=lambda pair: (CHANGES.index(pair["change"]), -(pair["b"] or pair["a"])["calls"]))


def _change(a: Row | None, b: Row | None) -> str:
    if a is None or b is None:
        return "only in A" if a else "only in B"
    if not a.get("definition") or not b.get("definition"):
        return ""
    return "same" if a["definition"] == b["definition"] else "changed"
