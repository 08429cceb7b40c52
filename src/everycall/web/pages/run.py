"""One run: what failed it, then one of several views. Also its tape dumps, and the rating that its page posts."""

from collections.abc import Callable
from datetime import timedelta
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from everycall.reports import NotFound, Row, calls, tree
from everycall.reports.run import RunReport
from everycall.web import values
from everycall.web.charts import FLAME_LEVELS, Axis, flame, lanes
from everycall.web.request import PageRequest

SHOWN_CONTEXTS = 200
RATINGS = {"good": 1.0, "bad": -1.0}


def page(request: PageRequest) -> Response:
    run, view, skip = request.run(), request.choice("view", VIEWS, "tree"), request.number("skip")
    errors = run.errors() if view == "errors" else run.failure()
    shared = {"heading": run.heading, "view": view, "skip": skip, "errors": errors, "feedback": run.feedback()}
    return request.render(f"run_{view}.html", run, **shared, **VIEWS[view](request, run, skip))


def _tree(request: PageRequest, run: RunReport, skip: int) -> Row:
    contexts = run.contexts()
    if (focus := tree.link(contexts.rows).get(request.text("node"))) is None:
        raise NotFound("This run has no such calling context.")
    lines = tree.prune(focus, SHOWN_CONTEXTS, paged=True, skip=skip)
    whole = focus.weight - sum(child.weight for child in focus.children[:skip])
    return {
        "contexts": contexts,
        "above": focus.ancestors(),
        "lines": lines,
        "whole": whole,
        "boxes": flame(lines, whole),
        "flame_levels": FLAME_LEVELS,
    }


def _values(request: PageRequest, run: RunReport, skip: int) -> Row:
    root = run.root_values()
    return {"root": root, "trees": {name: values.tree(value) for name, value in root.rows[0].items()}}


def _timeline(request: PageRequest, run: RunReport, skip: int) -> Row:
    kept, started = run.timeline(skip), run.row["started_at"]
    ended = started + timedelta(microseconds=run.row["duration_ns"] / 1000)
    axis = Axis(started, max([ended, *(row["ended_at"] or row["started_at"] for row in kept.rows)]))
    return {"calls": kept, "axis": axis, "lanes": lanes(kept.rows, axis), "dumps": run.dumps()}


def _models(request: PageRequest, run: RunReport, skip: int) -> Row:
    return {"usage": run.usage(priced=True), "requests": run.requests(skip), "tools": run.tools(results=True)}


VIEWS: dict[str, Callable[[PageRequest, RunReport, int], Row]] = {
    "tree": _tree,
    "values": _values,
    "timeline": _timeline,
    "models": _models,
    "errors": lambda request, run, skip: {},
    "related": lambda request, run, skip: {"related": run.related(), "conversation": run.conversation()},
}


def dump_page(request: PageRequest) -> Response:
    run, skip = request.run(), request.number("skip")
    heading, taped = calls.dump(run, request.path["dump"], skip)
    dump = heading.rows[0]
    ended = [row for row in taped.rows if row["ended_at"]]
    axis = Axis(dump["started_at"], dump["ended_at"])
    if taped.hidden and ended:
        # Only in this stretch is every call drawn.
        axis = Axis(min(row["ended_at"] for row in ended), max(row["ended_at"] for row in ended))
    elif not request.text("whole"):
        axis = Axis(min(max(axis.start, run.row["started_at"]), axis.end), axis.end)
    in_view = [row for row in taped.rows if (row["ended_at"] or axis.end) >= axis.start]
    trigger_ends = (row["ended_at"] for row in ended if row["call_id"] == dump["trigger_call_id"])
    return request.render(
        "dump.html",
        run,
        heading=heading,
        dump=dump,
        calls=taped,
        earlier=len(taped.rows) - len(in_view),
        skip=skip,
        axis=axis,
        triggered_at=next(trigger_ends, dump["ended_at"]),
        lanes=lanes(in_view, axis),
    )


def rate(request: PageRequest) -> Response:
    if request.post_feedback is None:
        raise HTTPException(403, "Runs cannot be rated here.")
    form = dict(parse_qsl(request.form.decode(errors="replace")))
    if (rating := RATINGS.get(form.get("rating", ""))) is None:
        raise HTTPException(400, "`rating` must be good or bad.")
    run_id = request.run().id
    request.post_feedback(request.http, run_id, rating, form.get("comment", "").strip() or None)
    view = form.get("view")
    return RedirectResponse(request.url("runs", run_id, view=view if view in VIEWS else None) + "#feedback", 303)
