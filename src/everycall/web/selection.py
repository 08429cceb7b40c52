"""Which runs a listing is about, and where in them a page starts."""

from datetime import datetime
from typing import NamedTuple

from everycall.web import period
from everycall.web.visit import Visit

PAGE_ROWS = 50
STATUSES = ("running", "succeeded", "failed", "cancelled", "abandoned")
RATINGS = {
    "good": "run_id IN (SELECT run_id FROM feedback WHERE rating > 0)",
    "bad": "run_id IN (SELECT run_id FROM feedback WHERE rating < 0)",
    "rated": "run_id IN (SELECT run_id FROM feedback)",
    "unrated": "run_id NOT IN (SELECT run_id FROM feedback)",
}
# The name in the address, and the column that must equal it.
FIELDS = {
    "status": "status",
    "entrypoint": "entrypoint",
    "revision": "revision_id",
    "tenant": "tenant",
    "feature": "feature",
    "conversation": "conversation_id",
    "parent": "parent_run_id",
}
# Choosing the ids first spares a large store from sorting whole rows.
LISTING = """
WITH shown AS (
    SELECT run_id FROM runs
    WHERE {where}
    ORDER BY started_at DESC, run_id DESC
    LIMIT {limit})
SELECT run_id, started_at, entrypoint, status, error_type, http_status, duration_ns, total_calls, total_errors,
       llm_calls, input_tokens, output_tokens, requests_without_usage, tenant, feature, outcome, revision_id,
       evidence_state, rating, input
FROM runs LEFT JOIN (SELECT run_id, avg(rating) AS rating FROM feedback GROUP BY run_id) AS rated USING (run_id)
WHERE run_id IN (SELECT run_id FROM shown)
ORDER BY started_at DESC, run_id DESC"""


class Cursor(NamedTuple):
    """Runs are listed newest first. What follows a cursor started earlier, or as early with a lower id."""

    before: datetime
    before_run: str = ""

    @property
    def fields(self) -> dict[str, str]:
        return {"before": self.before.isoformat(), "before_run": self.before_run}


class Selection(NamedTuple):
    conditions: tuple[str, ...]
    params: dict[str, object]

    def where(self, cursor: Cursor | None) -> tuple[str, dict[str, object]]:
        after = "started_at <= :before AND (started_at < :before OR run_id < :before_run)"
        conditions = [*self.conditions, *[after] * bool(cursor)]
        return "\n      AND ".join(conditions) or "true", self.params | (cursor._asdict() if cursor else {})


def asked(visit: Visit, within: period.Period) -> tuple[Selection, Cursor | None]:
    visit.choice("status", STATUSES)
    given = {name: text for name in FIELDS if (text := visit.request.query_params.get(name))}
    conditions = [f"{FIELDS[name]} = :{name}" for name in given]
    if within.since or within.until:
        conditions.append(within.condition())
    if rating := visit.choice("rating", RATINGS):
        conditions.append(RATINGS[rating])
    before = period.instant(visit, "before")
    cursor = Cursor(before, visit.text("before_run")) if before else None
    return Selection(tuple(conditions), {**given, **within.params}), cursor
