"""The functions with which a program says what a run was about. They never raise, and do nothing unless recording."""

from __future__ import annotations

from everycall.api import active

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any


def tag(
    *,
    tenant: object = None,
    subject: object = None,
    feature: object = None,
    request_id: object = None,
    conversation_id: object = None,
    agent: object = None,
    prompt_version: object = None,
    **labels: object,
) -> None:
    """Tag the run. `agent` and `prompt_version` hold only for this call's later requests and those below it."""
    if active() is not None:
        from everycall.recorder.agents import tags

        labels.update(tenant=tenant, subject=subject, feature=feature, request_id=request_id)
        labels.update(conversation_id=conversation_id, agent=agent, prompt_version=prompt_version)
        _guarded(tags.tag, labels)


def outcome(label: object) -> None:
    """Say how the run turned out, in one of the words of the `outcomes` setting. Any other becomes `other`."""
    if (recording := active()) is not None:
        from everycall.recorder.agents import tags

        _guarded(tags.outcome, label, recording.settings)


def retrieved(
    ids: Collection[object],
    scores: Collection[float] | None = None,
    corpus_version: object = None,
    embedding_version: object = None,
    tokens: int | None = None,
) -> None:
    """Say which chunks the calling function found, and retain its call."""
    if active() is not None:
        from everycall.recorder.agents import retrievals

        _guarded(retrievals.retrieved, ids, scores, corpus_version, embedding_version, tokens)


def _guarded(function: Callable[..., None], *arguments: Any) -> None:
    """A program that works unrecorded must work recorded, whatever it passes."""
    try:
        function(*arguments)
    except Exception as error:
        from everycall.recorder.agents.labels import Unusable
        from everycall.recorder.faults import report, warn
        from everycall.recorder.issues import count_issue
        from everycall.recorder.monitor.links import current_run

        if not isinstance(error, Unusable):
            report(error)
            return
        count_issue(current_run(), "profiler", "bad_argument", function.__name__)
        warn(function.__name__, f"{function.__name__}() was not recorded in full: {error}.")
