# cython: binding=False
"""Retain the calls that feed a model: those of tools, marked or just asked for, and those that call `retrieved()`."""

from __future__ import annotations

from _operator import index

import cython
from cython import NULL, cast
from cython.cimports.everycall.recorder.core.calls import table
from cython.cimports.everycall.recorder.core.functions import Function
from cython.cimports.everycall.recorder.core.links import Link, caller_of, thread_link
from cython.cimports.everycall.recorder.core.retained import RetainedCall, keep, read_arguments
from cython.cimports.everycall.recorder.core.state import Batch, Record, Run, count_issue, session
from cython.cimports.everycall.recorder.core.structs import NO_INPUTS, CallPointer
from cython.cimports.everycall.recorder.models.ledger import Ledger, count_as_queued, ledger_of
from cython.cimports.everycall.recorder.models.origins import Notes, keep_from_now, notes_of, working_for
from cython.cimports.everycall.recorder.platform.clock import now, wall
from cython.cimports.everycall.recorder.platform.interpreter import FramePointer, PyThreadState_Get, running_frame

from everycall.content.labels import Unusable, filtered_name, filtered_tag, text_of
from everycall.evidence import facts
from everycall.recorder.core.classify import expect_tool_named
from everycall.recorder.models.pairing import comparable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


MOST_EXPECTED_NAMES = 1024
WEIGHT = 1024


@cython.cclass
class Execution:
    """One call that may be a tool's. Its plain arguments, as `comparables`, tell parallel calls apart."""

    kept = cython.declare(RetainedCall, visibility="readonly")
    name = cython.declare(str, visibility="readonly")
    marked = cython.declare(cython.bint, visibility="readonly")
    comparables = cython.declare(dict, visibility="readonly")
    weight = cython.declare(object, visibility="public")
    row = cython.declare(object, visibility="public")

    @property
    def born(self) -> int:
        return int(self.kept.born)

    def progress(self) -> tuple[str, int, int | None, str | None]:
        """The call's status, start, duration and error type."""
        kept: RetainedCall = self.kept
        return kept.status, kept.started_at, kept.duration if kept.ended_at else None, kept.error_type

    def ended(self, _: BaseException | None) -> None:
        ledger_of(self.kept.run).post("execution_ended", self)


def expect_tools(run: Run, names: Any) -> None:
    expected = ledger_of(run).expected_tools
    for name in names:
        expected[name] = expected.pop(name, 0) + 1
        if len(expected) > MOST_EXPECTED_NAMES:
            del expected[next(iter(expected))]
        expect_tool_named(name)


@cython.cfunc
def was_expected(run: Run, name: str) -> cython.bint:
    if run.ledger is None:
        return False
    expected = cast(Ledger, run.ledger).expected_tools
    count = expected.pop(name, 0)
    if count > 1:
        expected[name] = count - 1
    return bool(count)


def notice_tool(call: CallPointer) -> None:
    """Look at a call that has just begun."""
    function: Function = cast(Function, call.function)
    run: Run = cast(Run, call.node.run)
    name = function.code.co_name
    marked: cython.bint = "tool" in function.reasons
    names: tuple[str, ...] = function.tool_names
    if marked and len(names) == 1:
        name = names[0]
    if not was_expected(run, name) and not marked:
        return
    execution: Execution = Execution.__new__(Execution)
    execution.kept, execution.name, execution.marked = keep(call, "tool"), name, marked
    execution.comparables, execution.weight = {}, count_as_queued(WEIGHT)
    if not call.traits & NO_INPUTS:
        values = read_arguments(call.frame, function, NULL)
        for parameter, value in zip(function.parameters, values, strict=True):
            if (clue := comparable(value)) is not None:
                execution.comparables[parameter] = clue
    notes_of(call).listeners.append(execution.ended)
    execution.kept.take_arguments(call.frame, NULL, "entry")
    ledger_of(run).post("execution_began", execution)


MOST_CHUNKS = 10_000
MOST_TOKENS = 2**40
# A call that retrieves again and again, such as a main loop, has no duration worth waiting for.
MOST_WAITING = 64


@cython.cclass
class Retrieval(Record):
    number: object
    call: object
    kept: RetainedCall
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
        row: tuple[Any, ...] = self.run.id, self.number, self.call, self.chunk_ids, self.started_at, duration
        found: tuple[Any, ...] = self.scores, *self.versions, self.tokens
        return facts.Retrieval(*row, *found)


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
    retrieval.weight = count_as_queued(100 * len(retrieval.chunk_ids))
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
        kept: RetainedCall = keep_from_now(call, "retrieval")
        retrieval.kept = kept
    else:
        retrieval.run, retrieval.call = link.run, link.anchor or link.run.root_call
    if retrieval.tokens is not None:
        if retrieval.run.fields is None:
            retrieval.run.fields = {}
        retrieval.run.fields["context_tokens"] = retrieval.run.fields.get("context_tokens", 0) + retrieval.tokens
    retrieval.changed()


session.tool_begins = notice_tool
