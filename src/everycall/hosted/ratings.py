"""Feedback that is posted to a server. It becomes a small upload, and so lasts and is erased like any other."""

import tempfile
from hashlib import sha256

from everycall import ratings
from everycall.evidence import layout, outbox
from everycall.hosted import intake
from everycall.hosted.services import Refused, Services
from everycall.recorder.agents.feedback import write_now
from everycall.settings import Settings
from everycall.upload.messages import Chunk, FeedbackRequest, Upload


def add(services: Services, project_id: int, request: FeedbackRequest) -> None:
    """The comment is redacted by the server's own settings."""
    try:
        rating = ratings.checked(request.run_id, request.rating, request.comment, request.name, request.id)
    except ratings.FeedbackError as error:
        message, _, remedy = str(error).partition(". ")
        raise Refused(400, f"{message.rstrip('.')}.", remedy) from None
    with tempfile.TemporaryDirectory(prefix="everycall-feedback-") as store:
        write_now(rating, Settings(vars(services.settings) | {"store": store, "upload_url": "this server"}))
        owed = outbox.listing(store)
        written = {each.name: layout.read(outbox.path(store, each.name)) for each in owed}
    chunks = [Chunk(name, sha256(data).hexdigest(), data) for name, data in written.items()]
    intake.accept(services, project_id, Upload(owed[0].session, False, chunks))
