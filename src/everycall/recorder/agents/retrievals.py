# cython: binding=False
"""What `retrieved()` records."""

from __future__ import annotations

from _operator import index

import cython
from cython.cimports.everycall.recorder.agents.ledger import weigh
from cython.cimports.everycall.recorder.agents.notes import Notes, keep_from_now, notes_of
from cython.cimports.everycall.recorder.agents.origins import working_for
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.monitor.calls import table
from cython.cimports.everycall.recorder.monitor.clock import now, wall
from cython.cimports.everycall.recorder.monitor.interpreter import FramePointer, PyThreadState_Get, running_frame
from cython.cimports.everycall.recorder.monitor.links import Link, caller_of, thread_link
from cython.cimports.everycall.recorder.monitor.structs import CallPointer
from cython.cimports.everycall.recorder.retention.kept import Kept
from cython.cimports.everycall.recorder.runs import Batch, Record

from everycall.recorder.agents.labels import Unusable, filtered_name, filtered_tag, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_CHUNKS = 10_000
MOST_TOKENS = 2**40
# A call that retrieves again and again, such as a main loop, has no duration worth waiting for.
MOST_WAITING = 64


@cython.cclass
class Retrieval(Record):
    number: object
    call: object
    kept: Kept
    started_at: object
    chunk_ids: list[str]
    scores: object
    versions: list[str | None]
    tokens: object
    filtered: cython.bint
    weight: object

    def call_ended(self, _: BaseException | None) -> None:
        self.settle()

    @cython.ccall
    def prepare(self, batch: Batch) -> None:
        if not self.filtered:
            self.chunk_ids = [filtered_tag(batch.encoder, "chunk_ids", chunk) for chunk in self.chunk_ids]
            self.versions = [filtered_name(batch.encoder, version) for version in self.versions]
            self.filtered, self.weight = True, None

    @cython.ccall
    def fact(self, batch: Batch) -> object:
        if not self.filtered:
            return None
        duration = self.kept.duration if self.kept is not None and self.kept.ended_at else None
        where = (self.run.id, self.number, self.call)
        return batch.facts.Retrieval(
            *where, self.chunk_ids, self.started_at, duration, self.scores, *self.versions, self.tokens
        )


def retrieved(ids: Any, scores: Any, corpus_version: object, embedding_version: object, tokens: Any) -> None:
    retrieval: Retrieval = Retrieval.__new__(Retrieval)
    chunk_ids = [text_of(each) for each in _items([ids] if isinstance(ids, str) else ids)]
    try:
        scores = None if scores is None else [float(each) for each in _items(scores)]
        tokens = None if tokens is None else index(tokens)
    except (TypeError, ValueError, OverflowError):
        raise Unusable("pass numbers for scores and a whole number for tokens") from None
    if scores is not None and len(scores) != len(chunk_ids):
        raise Unusable("pass one score for each id")
    if tokens is not None and not 0 <= tokens < MOST_TOKENS:
        raise Unusable("tokens is not a possible count")
    retrieval.scores, retrieval.tokens = scores and scores[:MOST_CHUNKS], tokens
    retrieval.chunk_ids = chunk_ids[:MOST_CHUNKS]
    retrieval.versions = [None if each is None else text_of(each) for each in (corpus_version, embedding_version)]
    retrieval.weight = weigh(100 * len(retrieval.chunk_ids))
    place(retrieval)
    if len(chunk_ids) > MOST_CHUNKS:
        count_issue(retrieval.run, "profiler", "retrieval", "too_many_chunks", len(chunk_ids) - MOST_CHUNKS)


def _items(collection: Any) -> Any:
    if not hasattr(type(collection), "__len__"):
        raise Unusable("pass lists of ids and scores, since reading an iterator would use it up")
    return collection


@cython.cfunc
def place(retrieval: Retrieval) -> None:
    frame: FramePointer = running_frame(PyThreadState_Get())
    caller: CallPointer = caller_of(frame, False)
    link: Link = None if caller else thread_link(frame)
    call: CallPointer = working_for(caller, link)
    table.last_id += 1
    retrieval.number, retrieval.started_at, retrieval.settled = table.last_id, wall(now()), True
    if call:
        notes: Notes = notes_of(call)
        retrieval.run, retrieval.call = notes.run, call.id
        if len(notes.listeners) < MOST_WAITING:
            retrieval.settled, retrieval.started_at = False, wall(call.born)
            notes.listeners.append(retrieval.call_ended)
        kept: Kept = keep_from_now(call, "retrieval")
        retrieval.kept = kept
    else:
        retrieval.run, retrieval.call = link.run, link.anchor or link.run.root_call
    if retrieval.tokens is not None:
        if retrieval.run.fields is None:
            retrieval.run.fields = {}
        retrieval.run.fields["context_tokens"] = retrieval.run.fields.get("context_tokens", 0) + retrieval.tokens
    retrieval.changed()
