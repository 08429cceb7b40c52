"""Store the rating that a run's page posts."""

from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from everycall.web.pages import run
from everycall.web.visit import Visit

RATINGS = {"good": 1.0, "bad": -1.0}


def post(visit: Visit) -> Response:
    if visit.post_feedback is None:
        raise HTTPException(403, "Runs cannot be rated here.")
    form = dict(parse_qsl(visit.form.decode(errors="replace")))
    if (rating := RATINGS.get(form.get("rating", ""))) is None:
        raise HTTPException(400, "`rating` must be good or bad.")
    run_id = run.find(visit).rows[0]["run_id"]
    visit.post_feedback(visit.request, run_id, rating, form.get("comment", "").strip() or None)
    view = form.get("view")
    return RedirectResponse(visit.url("runs", run_id, view=view if view in run.VIEWS else None) + "#feedback", 303)
