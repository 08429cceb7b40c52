# cython: binding=False
"""One attempt to reach a model, as the program's thread sees it: bytes and times, with nothing parsed."""

from __future__ import annotations

import cython
from cython import NULL
from cython.cimports.everycall.recorder.agents.ledger import Ledger, ledger_of, weigh
from cython.cimports.everycall.recorder.agents.origins import Origin
from cython.cimports.everycall.recorder.agents.tools import expect_tools
from cython.cimports.everycall.recorder.monitor.calls import begin_wait, end_wait, table
from cython.cimports.everycall.recorder.monitor.clock import now, wall
from cython.cimports.everycall.recorder.monitor.interpreter import PyThreadState_Get, running_frame
from cython.cimports.everycall.recorder.monitor.links import caller_of
from cython.cimports.everycall.recorder.monitor.structs import ENDING, ERRORED, MODEL_REQUEST, NO_INPUTS, NO_OUTPUT
from cython.cimports.everycall.recorder.monitor.tape import tape
from cython.cimports.everycall.recorder.retention.captured import has_room
from cython.cimports.everycall.recorder.retention.endings import ending_of
from cython.cimports.libc.stdint import int64_t

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# How it ended: the reply was read to its end, the transport failed, or the program walked away.
READ, BROKEN, LEFT = "read", "broken", "left"
LOST_CONTENT = object()
LONGEST_REPLY = cython.declare(int64_t, 64 << 20)
TIMED_PIECES = cython.declare(cython.Py_ssize_t, 512)
WEIGHT = cython.declare(int64_t, 2048)

unfinished = cython.declare(set, set())


@cython.cclass
class Attempt:
    """`wire` reads the bytes of its `endpoint`, as `integrations.http.wire` does. A `body` of None was not seen."""

    def __init__(
        self, origin: Origin, wire: Any, endpoint: Any, body: bytes | None, user_agent: object, started_at: int64_t = 0
    ) -> None:
        self.origin, self.notes, self.naming = origin, origin.notes, origin.naming
        self.withholds_request, self.withholds_reply = origin.withheld & NO_INPUTS, origin.withheld & NO_OUTPUT
        self.wire, self.endpoint, self.body, self.user_agent = wire, endpoint, body, user_agent
        self.pieces: list[bytes] = []
        self.arrivals: list[int] = []
        table.last_id += 1
        at: int64_t = now()
        self.number, self.started_at = table.last_id, started_at or wall(at)
        self.born = self.heard_at = at + started_at - wall(at) if started_at else at
        # The tape is in the order of time, so an attempt that is reported as its call ends has no place on it.
        if origin.call and origin.call.id == self.notes.call and origin.call.state != ENDING:
            tape(origin.call, MODEL_REQUEST, 0, at)
        unfinished.add(self)
        ledger: Ledger = ledger_of(self.notes.run)
        ledger.used_model = True
        self.post()

    def post(self) -> None:
        if not self.posted and not self.notes.run.over:
            self.posted = True
            ledger_of(self.notes.run).post("attempt_changed", self)

    def answered(self, status: cython.int, headers: dict[Any, Any]) -> None:
        """The status and headers have come. Header names are in lower case."""
        self.status, self.headers, self.heard_at = status, headers, now()
        if status >= 300:
            self.failed_at = self.heard_at
            self.post()
        elif self.endpoint.operation != "embeddings":
            self.scan = self.wire.ToolNameScan(headers)

    def feed(self, piece: bytes) -> None:
        if self.ending is not None or not piece:
            return
        self.heard_at = now()
        self.overlong = self.overlong or self.size + len(piece) > LONGEST_REPLY
        if self.overlong:
            return
        self.size += len(piece)
        self.pieces.append(piece)
        if len(self.arrivals) < TIMED_PIECES:
            self.arrivals.append(self.heard_at - self.born)
        if self.scan is not None and (names := self.scan.feed(piece)) and not self.notes.run.over:
            expect_tools(self.notes.run, names)

    def block(self) -> None:
        """The running call waits for this attempt from now until `unblock` or the end."""
        if not self.blocked and self.ending is None:
            self.blocked = caller_of(running_frame(PyThreadState_Get()), False)
            if self.blocked:
                self.blocked_id = self.blocked.id
                begin_wait(self.blocked)

    def unblock(self) -> None:
        if self.blocked and self.blocked.id == self.blocked_id:
            end_wait(self.blocked, now())
        self.blocked = NULL

    def fail(self, error: BaseException) -> None:
        """End with an exception that the client raised, or that was thrown into it."""
        if type(error) is GeneratorExit:
            self.end(LEFT)
        else:
            self.end(BROKEN if ending_of(error) == ERRORED else LEFT, now())

    def end(self, ending: str, at: int64_t = 0) -> None:
        """By default it ended when it was last heard from, since a dropped stream is noticed much later."""
        if self not in unfinished:
            return
        unfinished.remove(self)
        self.unblock()
        self.scan, self.ended_at = None, at or self.heard_at
        if not has_room(ending == BROKEN or self.failed_at != 0):
            self.read_request()
            self.read_reply(ending)
            self.drop_content()
        self.weight = weigh(WEIGHT + (0 if self.content_lost else self.size + len(self.body or b"")))
        self.ending = ending
        self.post()
        self.origin = None

    def drop_content(self) -> None:
        self.identity()
        self.content_lost, self.body = True, None
        if self.reply.body:
            self.reply.document, self.reply.body = LOST_CONTENT, b""
        for asked in self.reply.tool_calls:
            asked.arguments = LOST_CONTENT
        for result in (*self.request.tool_results, *self.reply.tool_results):
            result.content = LOST_CONTENT

    def end_as_reported(self, duration_ns: int64_t, first_token_ns: int | None, left: cython.bint) -> None:
        """End one that is recorded after the fact. Its times may be rounded, so a retry may seem to overlap it."""
        self.arrivals.clear()
        failed = self.failed_at or (self.status is None and not left)
        self.first_token_ns, self.failed_at = first_token_ns, self.born if failed else 0
        self.end(LEFT if left else BROKEN if self.status is None else READ, self.born + max(duration_ns, 0))

    def read_request(self) -> Any:
        body = self.body
        if self.request is None:
            self.request = self.wire.read_request(self.endpoint, b"{}" if body is None else body)
        return self.request

    def read_reply(self, ending: str) -> Any:
        if self.reply is None:
            pieces, self.pieces = self.pieces, []
            whole = ending == READ and not self.overlong
            self.reply = self.wire.read_reply(self.endpoint, self.status, self.headers, b"".join(pieces), whole)
            if self.arrivals and not self.failed_at and self.read_request().streamed:
                position = self.wire.first_piece_with_content(self.headers, pieces[: len(self.arrivals)])
                self.first_token_ns = None if position is None else self.arrivals[position]
            self.arrivals = []
        return self.reply

    def identity(self) -> object:
        """Equal for attempts that send the same request."""
        if self.fingerprint is None:
            self.fingerprint = (self.endpoint.provider, self.endpoint.model, hash(self.body))
        return self.fingerprint


def end_all() -> None:
    """At exit, a request that is still under way is left."""
    attempt: Attempt
    for attempt in list(unfinished):
        attempt.end(LEFT, 0 if attempt.status else now())
