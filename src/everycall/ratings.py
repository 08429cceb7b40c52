"""Add feedback to a run, from any process at any later time."""

from __future__ import annotations

import os

from everycall import api
from everycall.errors import EverycallError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.agents.feedback import Rating
    from everycall.settings import Settings

UPLOAD_SECONDS = 2
RUN_ID_LENGTH = 32
HEX_DIGITS = frozenset("0123456789abcdef")


class FeedbackError(EverycallError, ValueError):
    pass


def feedback(
    run_id: str | None, rating: float, comment: str | None = None, name: str = "user", id: object = None
) -> None:
    """Rate a run from -1 to 1. Of several with one `id`, the first counts, so a repeated delivery is harmless.

    It works whether or not this process records. A `run_id` of None, which `current_run_id()` gives while nothing
    records, is ignored.
    """
    if run_id is None:
        return
    if api.recording is None:
        from everycall.settings import load

        settings = load()
    else:
        settings = api.recording.settings
    add(settings, whole_run_id(run_id, settings.store), rating, comment, name, id)


def whole_run_id(run_id: object, store: str) -> str:
    """A whole id is taken as it is, since its run may not have reached this store yet."""
    text = run_id.strip().lower() if isinstance(run_id, str) else ""
    if not text or len(text) > RUN_ID_LENGTH or not HEX_DIGITS.issuperset(text):
        raise FeedbackError(f"{run_id!a} is not a run id. Use the 32 hex digits that current_run_id() gave.")
    if len(text) == RUN_ID_LENGTH:
        return text
    api.flush()
    return looked_up(text, store)


def looked_up(start: str, store: str) -> str:
    from everycall.installs import require_full

    require_full("Finding a run by the start of its id")
    from everycall.sql import Session
    from everycall.sql.run_ids import find_run

    with Session(store) as session:
        return find_run(session, start)


def checked(run_id: str, rating: float, comment: str | None, name: str, identifier: object) -> Rating:
    from everycall.recorder.agents import feedback as writing

    if isinstance(rating, bool) or not hasattr(type(rating), "__float__") or not -1 <= float(rating) <= 1:
        raise FeedbackError(f"A rating is a number from -1 (bad) to 1 (good), not {rating!a}. Scale it to that range.")
    if not isinstance(comment, str | None):
        raise FeedbackError(f"A comment is text, not a {type(comment).__name__}. Pass a string or None.")
    if not isinstance(name, str) or not name:
        raise FeedbackError(f"Feedback's name is text, such as 'user' or an evaluation's name, not {name!a}.")
    identifier = f"f{os.urandom(12).hex()}" if identifier in (None, "") else str(identifier)
    return writing.Rating(identifier, run_id, str.__str__(name), float(rating), comment and str.__str__(comment))


def post(url: str, run_id: str, rating: float, comment: str | None, name: str, identifier: str | None) -> None:
    """Rate a run on a server."""
    import msgspec

    from everycall.sql.remote import connect
    from everycall.upload.messages import FeedbackRequest

    given = checked(run_id, rating, comment, name, identifier)
    request = FeedbackRequest(
        run_id, given.rating, comment and comment.encode(errors="replace").decode(), name, given.id
    )
    connect(url).post("/v1/feedback", msgspec.json.encode(request))


def add(settings: Settings, run_id: str, rating: float, comment: str | None, name: str, identifier: object) -> None:
    from everycall.recorder.agents import feedback as writing

    given = checked(run_id, rating, comment, name, identifier)
    if api.active() is not None:
        writing.queue(given)
        return
    try:
        writing.write_now(given, settings)
    except OSError as error:
        raise FeedbackError(
            f"Cannot write to the store {settings.store}: {error.strerror}. To use another, set EVERYCALL_STORE."
        ) from None
    if settings.upload_url is not None:
        _upload_owed(settings.store, settings.upload_url, settings.token)


def _upload_owed(store: str, url: str, token: str | None) -> None:
    """What does not go now goes with the next process that records, or with `everycall upload`."""
    from contextlib import suppress

    from everycall.upload.client import Client, ServerError
    from everycall.upload.shipping import Shipper

    with suppress(ServerError, OSError):
        Shipper(store, Client(url, token, UPLOAD_SECONDS)).ship_all(also_of_live=False)
