# cython: binding=False
"""A run's tags and outcome. Tags are held as given, so that related runs inherit them, and filtered when written."""

from __future__ import annotations

import cython
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.monitor.links import current_run
from cython.cimports.everycall.recorder.runs import Run

from everycall.recorder.agents.labels import filtered_label, filtered_tag, text_of
from everycall.recorder.agents.naming import name_later_requests
from everycall.recorder.faults import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.encoder import Encoder
    from everycall.settings import Settings

IDENTITIES = cython.declare(tuple, ("tenant", "subject"))
COLUMNS = cython.declare(tuple, (*IDENTITIES, "feature", "request_id", "conversation_id"))
MOST_TAGS = 128


def tag(given: dict[str, object]) -> None:
    run: Run = current_run()
    if run.tags is None:
        run.tags = {}
    # The tenant and subject go first, since erasure rests on them and another value may be unusable.
    for name in (*IDENTITIES, *given):
        if (value := given.pop(name, None)) is None:
            continue
        text = text_of(value)
        if name in ("agent", "prompt_version"):
            name_later_requests(name, text)
        elif len(run.tags) >= MOST_TAGS and name not in run.tags and name not in COLUMNS:
            count_issue(run, "profiler", "tags", "too_many_labels")
        else:
            run.tags[name] = text
            if name in IDENTITIES:
                note_identity(run, name, text)
            run.changed()


@cython.cfunc
def note_identity(run: Run, name: str, text: str) -> None:
    """An inherited tenant or subject is only a default. Those that the run was tagged with itself all stay."""
    if run.identities is None:
        run.identities = {}
    known = run.identities.setdefault(name, {})
    if text not in known:
        known[text] = None  # as it is stored, once the writer has filtered it
        if len(known) > 1:
            count_issue(run, "profiler", "tags", f"second_{name}")
            warn(
                "identity",
                f"one run was tagged with a second {name}, so erasing either erases all of it. "
                f'Give each {name} a run of its own: with everycall.run("name"): ...',
            )


def filter_tags(run: Run, encoder: Encoder) -> None:
    """Turn the tags into fields of the run's fact, on the writer's thread."""
    fields: dict[str, object] = {}
    labels = {}
    tags = run.tags.copy()
    for name, text in tags.items():
        if name in COLUMNS:
            fields[name] = filtered_tag(encoder, name, text)
        else:
            labels[filtered_tag(encoder, "", name)] = filtered_label(encoder, name, text)
    for name, known in list(run.identities.items()) if run.identities else ():
        if len(known) > 1:
            for text in [text for text, stored in known.items() if stored is None]:
                known[text] = filtered_tag(encoder, name, text)
            fields[f"other_{name}s"] = [stored for text, stored in known.items() if stored and text != tags.get(name)]
    if labels:
        fields["labels"] = labels
    set_fields(run, fields)


def outcome(label: object, settings: Settings) -> None:
    text = text_of(label)
    if text not in settings.outcomes and text != "other":
        warn(
            "outcome",
            f"an outcome that is not one of {', '.join(settings.outcomes)} was recorded as 'other'. "
            "To keep it, add it to the setting `outcomes`.",
        )
        text = "other"
    run: Run = current_run()
    set_fields(run, {"outcome": text, "outcome_version": settings.outcome_version})
    run.changed()


@cython.cfunc
def set_fields(run: Run, fields: dict[str, object]) -> None:
    if run.fields is None:
        run.fields = fields
    else:
        run.fields.update(fields)
