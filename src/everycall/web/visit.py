"""One request for a page: its parameters, its queries and its HTML."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import jinja2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from everycall.sql import QueryError, Session
from everycall.sql.cells import as_json
from everycall.sql.outcome import Outcome, summarize
from everycall.web import wording

type PostFeedback = Callable[[Request, str, float, str | None], object]
type Row = dict[str, Any]

QUERY_SECONDS = 60
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
ISSUES = """
SELECT source, kind, reason, sum(count) AS records, count(DISTINCT run_id) AS runs, max(run_id) AS run_id,
       max(last_seen_at) AS last_seen_at
FROM evidence_issues
WHERE {where}
GROUP BY source, kind, reason
ORDER BY records DESC, source, kind, reason"""

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("everycall.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(wording.FILTERS, summarize=summarize)


class Panel(NamedTuple):
    """A query with its answer. A query that failed has no rows, and its outcome says why."""

    sql: str
    params: Mapping[str, object]
    columns: list[str]
    rows: list[Row]
    outcome: Outcome

    @property
    def failed(self) -> bool:
        return not self.outcome["queryCompleted"] and not self.rows

    @property
    def hidden(self) -> int:
        """The rows beyond the limit, for a query that selects `count(*) OVER () AS listed`."""
        return int(self.rows[0]["listed"]) - len(self.rows) if self.rows else 0

    @property
    def console_fields(self) -> dict[str, str]:
        used = {name: given for name, given in self.params.items() if f":{name}" in self.sql}
        return {"sql": self.sql, **{f":{name}": as_json(given) for name, given in used.items()}}


class Visit:
    def __init__(
        self, request: Request, session: Session, form: bytes, post_feedback: PostFeedback | None, project: Path | None
    ) -> None:
        self.request = request
        self.session = session
        self.form = form
        self.post_feedback = post_feedback
        self.project = project
        self.path = request.path_params
        self.url = partial(url, request)

    def text(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def number(self, name: str, default: int = 0) -> int:
        given = self.text(name)
        if given and not (given.isdecimal() and len(given) < 16):
            raise HTTPException(400, f"`{name}` must be a whole number, not {given!r}.")
        return int(given) if given else default

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        given = self.text(name)
        if given and given not in choices:
            raise HTTPException(400, f"`{name}` must be one of {', '.join(choices)}, not {given!r}.")
        return given or default

    def panel(self, sql: str, params: Mapping[str, object] | None = None, max_rows: int | None = None) -> Panel:
        sql, params = sql.strip(), params or {}
        try:
            result = self.session.query(sql, params, max_rows=max_rows, max_wall=QUERY_SECONDS)
        except QueryError as error:
            return Panel(sql, params, [], [], error.outcome)
        return Panel(sql, params, result.columns, result.rows, result.outcome)

    def needed(self, sql: str, params: Mapping[str, object] | None = None, missing: str | None = None) -> Panel:
        """A panel without which there is no page. With `missing`, the message for a 404, it must have a row."""
        panel = self.panel(sql, params)
        if error := panel.outcome["error"]:
            raise QueryError(error["code"], error["message"], error["remedy"])
        if missing and not panel.rows:
            raise HTTPException(404, missing)
        return panel

    def issues(self, where: str = "true", params: Mapping[str, object] | None = None) -> Panel:
        return self.panel(ISSUES.format(where=where), params)

    def issues_of_run(self, run: Row) -> Panel:
        """The run's own, and those of its whole process or of a file."""
        where = "run_id = :run OR (run_id IS NULL AND coalesce(session_id = :process, true))"
        return self.issues(where, {"run": run["run_id"], "process": run["process_id"]})

    def render(self, template: str, **context: object) -> Response:
        return render(self.request, template, 200, {"can_rate": self.post_feedback is not None, **context})


def url(request: Request, /, *segments: str, **fields: object) -> str:
    path = "/".join(quote(segment, safe="") for segment in segments)
    return f"{quote(request.scope.get('root_path', ''))}/{path}{_query_string(fields)}"


def problem_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = render(request, "problem.html", error.status_code, {"message": error.detail})
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, QueryError) and error.message.startswith("There is no store"):
        return render(request, "empty.html", 200, {})
    status = 503 if isinstance(error, QueryError) and error.retryable else 400
    return render(request, "problem.html", status, {"message": str(error)})


def _query_string(fields: Mapping[str, object]) -> str:
    given = {name: field for name, field in fields.items() if field not in (None, "", 0)}
    return f"?{urlencode(given)}" if given else ""


def render(request: Request, template: str, status: int, context: Mapping[str, object]) -> Response:
    def here(**changes: object) -> str:
        return _query_string({**request.query_params, **changes}) or "?"

    shared = {
        "url": partial(url, request),
        "here": here,
        "asked": request.query_params,
        "signed_in": "grant" in request.scope,
    }
    html = _templates.get_template(template).render({**shared, **context})
    return HTMLResponse(html.encode(errors="backslashreplace"), status, HEADERS)
