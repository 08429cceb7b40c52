"""The overview: runs, failures, latency, tokens and cost over time, and the functions that stand out."""

from datetime import UTC, datetime

from starlette.responses import Response

from everycall.web import period, wording
from everycall.web.charts import Buckets, chart
from everycall.web.visit import Visit

TOP = 8
EXTENT = "SELECT min(started_at) AS first, max(started_at) AS last, bool_and(kind = 'main') AS only_main FROM runs"
# The row with no bucket is the whole period's. A `main` run lasts as long as its process, which is no latency.
ACTIVITY = """
SELECT bucket, count(*) AS runs,
       count(*) FILTER (WHERE status = 'failed') AS failed,
       count(*) FILTER (WHERE status <> 'failed') AS others,
       avg((status = 'failed')::int) FILTER (WHERE status <> 'running') AS failure_rate,
       percentile_disc([0.5, 0.95]) WITHIN GROUP (ORDER BY duration_ns)
           FILTER (WHERE status NOT IN ('running', 'abandoned') AND (kind <> 'main' OR :only_main)) AS latency_ns,
       sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
       sum(requests_without_usage) AS requests_without_usage
FROM (SELECT floor(epoch(started_at) / :seconds)::bigint AS bucket, kind, status, duration_ns,
             input_tokens, output_tokens, requests_without_usage
      FROM runs WHERE {within}) AS timed
GROUP BY ROLLUP (bucket)
ORDER BY bucket NULLS FIRST"""
COST = """
SELECT bucket, sum(cost_usd) AS cost_usd, sum(unpriced_requests) AS unpriced_requests
FROM (SELECT floor(epoch(started_at) / :seconds)::bigint AS bucket, cost_usd, unpriced_requests
      FROM llm_cost WHERE {within}) AS timed
GROUP BY ROLLUP (bucket)
ORDER BY bucket NULLS FIRST"""
FUNCTIONS = """
SELECT *
FROM (SELECT fqn, sum(calls_started) AS calls, sum(calls_errored) AS errors,
             sum(self_ns) AS self_ns, sum(await_ns) AS await_ns,
             row_number() OVER (ORDER BY sum(calls_errored) DESC, fqn) AS by_errors,
             row_number() OVER (ORDER BY sum(self_ns) + sum(await_ns) DESC, fqn) AS by_time
      FROM calling_contexts
      WHERE definition_key IS NOT NULL{of_runs}
      GROUP BY fqn) AS ranked
WHERE by_errors <= :top OR by_time <= :top"""


def page(visit: Visit) -> Response:
    [extent] = visit.needed(EXTENT).rows
    if extent["first"] is None:
        return visit.render("empty.html", issues=visit.issues())
    idle = datetime.now(UTC) - extent["last"]
    shown = period.asked(visit, next((name for name in ("24h", "7d", "30d") if idle < period.RANGES[name]), "all"))
    first = min(max(extent["first"], shown.since or extent["first"]), extent["last"])
    buckets = Buckets.covering(first, max(first, min(extent["last"], shown.until or extent["last"])))
    params = {**shown.params, "seconds": buckets.seconds, "top": TOP, "only_main": extent["only_main"]}
    within = shown.condition()
    leaves_out_runs = shown.until or (shown.since and shown.since > extent["first"])
    of_runs = f" AND run_id IN (SELECT run_id FROM runs WHERE {within})" if leaves_out_runs else ""

    activity = visit.needed(ACTIVITY.format(within=within), params)
    for row in activity.rows:
        row["p50"], row["p95"] = row["latency_ns"] or (None, None)
    cost = visit.panel(COST.format(within=within), params)
    tokens = {"input_tokens": "input", "output_tokens": "output"}
    return visit.render(
        "overview.html",
        period=shown,
        ranges=period.NAMES,
        activity=activity,
        cost=cost,
        functions=visit.panel(FUNCTIONS.format(of_runs=of_runs), params),
        top=TOP,
        charts={
            "runs": chart(activity.rows, buckets, {"others": "not failed", "failed": "failed"}, wording.compact, True),
            "failures": chart(activity.rows, buckets, {"failure_rate": "failed"}, wording.percent, False),
            "latency": chart(activity.rows, buckets, {"p50": "p50", "p95": "p95"}, wording.duration, False),
            "tokens": chart(activity.rows, buckets, tokens, wording.compact, True),
            "cost": chart(cost.rows, buckets, {"cost_usd": "list price"}, wording.dollars, True),
        },
        issues=visit.issues(shown.issues_condition(), params),
    )
