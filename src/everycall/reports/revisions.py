"""Two revisions side by side, by function and by agent."""

from typing import NamedTuple

from everycall.evidence.facts import BUCKET_BITS
from everycall.reports import NotFound, Reader, Report, Row, runs

LISTED_REVISIONS = 200
RECENT_RUNS = 5_000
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


class Comparison(NamedTuple):
    """`revisions` are newest first. With `recent_runs`, only that many runs of each side were compared."""

    listing: Report
    revisions: list[Row]
    a: Row
    b: Row
    recent_runs: int | None
    reports: dict[str, Report]
    pairs: dict[str, list[Row]]
    issues: Report


def compare(reader: Reader, a: str, b: str, *, all_runs: bool) -> Comparison | None:
    """A side that is not named is the newest other revision. None if the store has no revision."""
    listing = reader.require(REVISIONS, {"a": a, "b": b})
    known = {row["revision_id"]: row for row in sorted(listing.rows, key=lambda row: row["first_seen_at"])}
    if not known:
        return None
    b = b or next(reversed(known))
    a = a or next((each for each in reversed(known) if each != b), b)
    if a not in known or b not in known:
        raise NotFound("The store holds no such revision.")
    params: Row = {"a": a, "b": b, "last": RECENT_RUNS - 1}
    recent = RECENT_RUNS if max(known[a]["runs"], known[b]["runs"]) > RECENT_RUNS and not all_runs else None
    params |= reader.require(CUTOFFS, params).rows[0] if recent else {}
    sides = " OR ".join(
        f"(revision_id = :{side}{f' AND started_at >= :since_{side}' * bool(params.get(f'since_{side}'))})"
        for side in "ab"
    )
    queries = {"totals": TOTALS, "functions": FUNCTIONS, "agents": AGENTS} if a != b else {}
    reports = {name: reader.ask(COMPARED.format(where=sides) + sql, params) for name, sql in queries.items()}
    pairs = {name: _pairs(report, a, b) for name, report in reports.items()}
    issues = runs.issues(reader, f"run_id IS NULL OR run_id IN (SELECT run_id FROM runs WHERE {sides})", params)
    return Comparison(listing, list(reversed(known.values())), known[a], known[b], recent, reports, pairs, issues)


def _pairs(report: Report, a: str, b: str) -> list[Row]:
    """A row for each name with its two sides. What changed comes first, then what runs most."""
    sides: dict[str, dict[str, Row]] = {}
    for row in report.rows:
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
