"""Feedback that is posted to a server. It becomes a small upload, and so lasts and is erased like any other."""

import os
from hashlib import sha256

from everycall.content.encode.encoder import Encoder
from everycall.errors import FeedbackError
from everycall.evidence import columns, sealed
from everycall.evidence.facts import NO_REVISION
from everycall.hosted import intake
from everycall.hosted.services import Refused, Services
from everycall.spool.feedback import Rating
from everycall.spool.upload.messages import Chunk, FeedbackRequest, Upload


def add(services: Services, project_id: int, request: FeedbackRequest) -> None:
    """The comment is redacted by the server's own settings."""
    try:
        rating = Rating(request.run_id, request.rating, request.comment, request.name, request.id)
    except FeedbackError as error:
        message, _, remedy = str(error).partition(". ")
        raise Refused(400, f"{message.rstrip('.')}.", remedy) from None
    session, at, encoder = os.urandom(8).hex(), rating.received_at, Encoder(services.settings)
    fact = rating.fact(encoder, session, generation=0)
    header = sealed.Header([session], at, at, at, sequence=0)
    files = {"pack": sealed.encode_pack(header, content)} if (content := sealed.chunks(encoder.drain())) else {}
    header.holds_feedback, header.revisions = True, [NO_REVISION]
    files["segment"] = sealed.encode_segment(header, [columns.encode_facts({type(fact): [fact]})])
    chunks = [Chunk(f"{session}.0.{kind}", sha256(data).hexdigest(), data) for kind, data in files.items()]
    intake.accept(services, project_id, Upload(session, False, chunks))
