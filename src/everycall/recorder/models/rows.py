"""The rows of the agent record between being counted and being written."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from everycall.content.labels import filtered_name, filtered_tag
from everycall.evidence.facts import ModelRequest, Spend, ToolCall, Usage
from everycall.recorder.core.state import count_issue

if TYPE_CHECKING:
    from everycall.recorder.core.state import Batch, Run
    from everycall.recorder.models.spending import SpendRow, UsageRow

MOST_ARGUMENT_NAMES = 64
# How an attempt ended: the reply was read to its end, the transport failed, or the program walked away.
READ, BROKEN, LEFT = "read", "broken", "left"
LOST_CONTENT = object()
WITHHELD = object()
TAGS = ("tenant", "feature")


class Json:
    """A body as it was on the wire."""

    __slots__ = ("body",)

    def __init__(self, body: bytes) -> None:
        self.body = body


class Row[F: (ModelRequest, Spend, ToolCall, Usage)]:
    """Its fact is changed in place, and copied when written. `content` is what has yet to be encoded, by role."""

    # The fields whose text comes from the program or the provider.
    NAMES: tuple[str, ...] = ()
    TAGS: tuple[str, ...] = ()  # those that must be stored just as the run's are
    settled = written = False
    weight: object = None

    def __init__(self, fact: F) -> None:
        self.fact: F = fact
        self.content: dict[str, object] = {}

    def write(self, run: Run, batch: Batch) -> None:
        while self.content:
            self.encode(run, batch, *self.content.popitem())
        fact = msgspec.structs.replace(self.fact)
        for name in self.NAMES:
            if text := getattr(fact, name):
                setattr(fact, name, filtered_name(batch.encoder, text))
        for name in self.TAGS:
            if text := getattr(fact, name):
                setattr(fact, name, filtered_tag(batch.encoder, name, text))
        self.written, self.weight = True, None
        batch.add(fact, self.settled)

    def encode(self, run: Run, batch: Batch, role: str, content: object) -> None:
        fact: Any = self.fact
        if content is WITHHELD:
            state, cid = "not_captured", None
        elif content is LOST_CONTENT:
            state, cid = "lost", None
            run.values_lost += 1
            count_issue(run, "value_capture", "values", "queue_full")
        elif type(content) is Json:
            state, cid = batch.encoder.encode_json(content.body)
        else:
            state, cid = batch.encoder.encode_plain(content)
        if not any(getattr(fact, f"{other}_cid") for other in fact.VALUES):
            fact.generation = batch.generation
        run.values_kept += cid is not None
        setattr(fact, f"{role}_state", state)
        setattr(fact, f"{role}_cid", cid)


class RequestRow(Row[ModelRequest]):
    NAMES = (
        *("model", "agent", "response_id", "previous_response_id", "response_model", "client_library"),
        *("prompt_version", "finish_reason", "host", "service_tier", "speed"),
    )
    TAGS = TAGS
    reported_usage = overlong = failed = finished = False
    metered = False  # whether all that it is billed for is known
    part: SpendRow | None = None

    def __init__(self, fact: ModelRequest, usage: UsageRow, retried: RequestRow | None) -> None:
        super().__init__(fact)
        self.usage = usage
        self.asked: ModelRequest = fact if retried is None else retried.asked  # the request's first attempt

    def write(self, run: Run, batch: Batch) -> None:
        self.fact.node_id = self.usage.notes.node_id
        super().write(run, batch)

    def encode(self, run: Run, batch: Batch, role: str, content: object) -> None:
        super().encode(run, batch, role, content)
        if self.overlong and self.fact.response_cid:
            self.fact.response_state = "truncated"


class ToolRow(Row[ToolCall]):
    NAMES = ("name", "tool_call_id")
    execution: Any = None
    comparables: dict[str, object]
    asked_at = asked_by = 0  # when the attempt that asked for it began, and its LLM call
    answer: str | None = None  # the status that its result gives it

    def encode(self, run: Run, batch: Batch, role: str, content: object) -> None:
        super().encode(run, batch, role, content)
        if role != "args" or type(content) is not dict:
            return
        encoder, fact = batch.encoder, self.fact
        names = {name: filtered_name(encoder, name) or "" for name in list(content)[:MOST_ARGUMENT_NAMES]}
        fact.argument_names = list(names.values())
        fact.inert_arguments = [stored for name, stored in names.items() if encoder.is_inert(name)]
        fact.filtered_arguments = [
            stored
            for name, stored in (names.items() if fact.args_state == "redacted" else ())
            if encoder.encode_plain({name: content[name]})[0] == "redacted"
        ]
