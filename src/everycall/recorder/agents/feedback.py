# cython: binding=False
"""Feedback as a fact, queued for the writer when this process records, and else written on the spot."""

from __future__ import annotations

import os
import time

import cython
from cython.cimports.everycall.recorder.monitor.calls import table
from cython.cimports.everycall.recorder.runs import Batch, Record, session

from everycall.evidence.facts import NO_REVISION, Feedback
from everycall.recorder.agents.labels import filtered_name
from everycall.recorder.encoder import Encoder
from everycall.recorder.spool import Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from everycall.settings import Settings


class Rating:
    def __init__(self, feedback_id: str, run_id: str, name: str, rating: float, comment: str | None) -> None:
        self.id, self.run_id, self.name, self.rating, self.comment = feedback_id, run_id, name, rating, comment
        self.received_at = time.time_ns()

    def fact(self, encoder: Encoder, session_id: str, generation: int) -> Feedback:
        comment = ("not_applicable", None) if self.comment is None else encoder.encode_plain(self.comment)
        identifier, name = str(filtered_name(encoder, self.id)), str(filtered_name(encoder, self.name))
        return Feedback(identifier, self.run_id, session_id, name, self.rating, self.received_at, *comment, generation)


@cython.cclass
class Queued(Record):
    rating: object
    made: object

    @cython.ccall
    def prepare(self, batch: Batch) -> None:
        self.made = self.rating.fact(batch.encoder, session.id, batch.generation)

    @cython.ccall
    def fact(self, batch: Batch) -> object:
        return self.made


def queue(rating: Rating) -> None:
    record: Queued = Queued.__new__(Queued)
    record.run, record.rating = session.main, rating
    table.last_id += 1  # wakes a dormant writer
    record.settle()


def write_now(rating: Rating, settings: Settings) -> None:
    session_id = os.urandom(8).hex()
    encoder = Encoder(settings)
    spool = Spool(settings, session_id, NO_REVISION)
    try:
        fact: Any = rating.fact(encoder, session_id, spool.generation)
        spool.append({type(fact): [fact]}, {}, encoder.drain())
        spool.sync()
    finally:
        spool.close()
