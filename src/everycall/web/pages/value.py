"""The parts of a value that its page left out, and the images in it."""

import base64

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from everycall.formats.parts import Path
from everycall.web import values
from everycall.web.pages import run
from everycall.web.visit import HEADERS, Panel, Visit

# A value column's relation, and the column that names its row.
COLUMNS = {
    **dict.fromkeys(("input", "output"), ("runs", "run_id")),
    **dict.fromkeys(("args", "return", "error"), ("retained_calls", "call_id")),
    **dict.fromkeys(("request", "response"), ("model_requests", "model_request_id")),
}


def page(visit: Visit) -> Response:
    panel, path, part = _load(visit)
    of_run = run.find(visit).rows[0]
    return visit.render(
        "value.html",
        run=of_run,
        panel=panel,
        place=(of_run["run_id"], visit.path["column"], visit.path["row"]),
        node=values.tree(part, path=path, start=visit.number("start")),
        issues=visit.issues_of_run(of_run),
    )


def image(visit: Visit) -> Response:
    if (found := values.image_in(_load(visit)[2])) is None:
        raise HTTPException(404, "That part of the value is not an image.")
    return Response(base64.b64decode(found[1]), headers=HEADERS, media_type=found[0])


def _load(visit: Visit) -> tuple[Panel, Path, object]:
    if (column := visit.path["column"]) not in COLUMNS:
        raise HTTPException(404, f"A value is one of {', '.join(COLUMNS)}.")
    relation, key = COLUMNS[column]
    sql = f'SELECT "{column}" AS value\nFROM {relation}\nWHERE run_id = :run AND {key} = :row'
    panel = visit.needed(sql, {"run": visit.path["run"], "row": visit.path["row"]}, "The store holds no such value.")
    try:
        path = msgspec.json.decode(visit.text("path") or "[]", type=tuple[str | int, ...])
        return panel, path, values.at_path(panel.rows[0]["value"], path)
    except (msgspec.DecodeError, LookupError):
        raise HTTPException(404, "The value has no such part, or can no longer be read.") from None
