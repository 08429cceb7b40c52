# cython: binding=False
"""What every client's watches share: begin an attempt, and find it again by its frame or its response."""

from __future__ import annotations

import os
from _functools import partial  # type: ignore[import-not-found]
from _weakref import ref

import cython
from cython import cast, p_void
from cython.cimports.everycall.recorder.agents.attempts import Attempt
from cython.cimports.everycall.recorder.agents.origins import Origin, origin_here
from cython.cimports.everycall.recorder.monitor.calls import nearest
from cython.cimports.everycall.recorder.monitor.interpreter import FramePointer, frame_of
from cython.cimports.everycall.recorder.monitor.structs import CallPointer

from everycall.formats.endpoints import recognise
from everycall.integrations.http import wire
from everycall.recorder.agents.attempts import LEFT, end_all
from everycall.recorder.faults import report, warn, warned

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from types import FrameType
    from typing import Any

    from everycall.formats.endpoints import Endpoint
    from everycall.recorder.recording import Recording

FRAMING_HEADERS = cython.declare(tuple, ("content-type", "content-encoding"))
TOKEN_HEADERS = cython.declare(tuple, ("x-amzn-bedrock-input-token-count", "x-amzn-bedrock-output-token-count"))

# Attempts by the address of the frame that is sending them.
sending = cython.declare(dict, {})
# (attempt, weak reference) by the id of the object through which the reply is read.
carried = cython.declare(dict, {})
project_code = cython.declare(object, None)
stacks_to_search = cython.declare(cython.int, 16)


def install(recording: Recording) -> None:
    global project_code
    project_code = recording.project_code
    recording.before_end.append(end_all)
    os.register_at_fork(after_in_child=sending.clear)


@cython.cfunc
def key_of(pointer: p_void) -> object:
    return cast(cython.size_t, pointer)


def begin(frame: FrameType, endpoint: Endpoint, body: Any, user_agent: object) -> Attempt:
    """Begin the attempt that this frame sends, unless it is other traffic or a client further out has seen it."""
    if type(body) is not bytes:
        kind = type(body)
        body = (
            body.encode(errors="replace") if kind is str else bytes(body) if kind in (bytearray, memoryview) else None
        )
    if (stale := sent(frame)) is not None:  # the last frame at this address ended unseen
        stale.end(LEFT)
    if not endpoint.confirmed_by(body or b"") or is_inside_a_send(frame_of(frame)):
        return None
    origin: Origin = origin_here()
    if not origin.in_project and "include" not in warned:
        warn_of_no_project_call(frame)
    attempt: Attempt = Attempt(origin, wire, endpoint, body, user_agent if type(user_agent) in (str, bytes) else None)
    sending[key_of(frame_of(frame))], attempt.sender = attempt, frame_of(frame).code
    return attempt


def is_inside_a_send(frame: FramePointer) -> cython.bint:
    """Project code in between, such as an app behind a test client, makes requests of its own."""
    call: CallPointer = nearest(frame) if sending else cython.NULL
    while sending and frame and not (call and call.frame == frame):
        attempt: Attempt = sending.get(key_of(frame))
        if attempt is not None and attempt.sender == frame.code:
            return True
        frame = frame.previous
    return False


@cython.cfunc
def warn_of_no_project_call(frame: Any) -> None:
    """Project code that was already running when recording started is on the stack, though it is no call."""
    global stacks_to_search
    if stacks_to_search:
        stacks_to_search -= 1
        while frame is not None and project_code.classify(frame.f_code.co_filename, frame.f_globals) is None:
            frame = frame.f_back
        if frame is None:
            warn(
                "include",
                "a model request was made with none of the project's code above it. If your app is an installed "
                'package, name it in the setting `include`, as in EVERYCALL_INCLUDE="myapp".',
            )


def sent(frame: FrameType) -> Attempt:
    """The attempt that this frame began, if any, now that the frame is ending."""
    attempt: Attempt = sending.pop(key_of(frame_of(frame)), None) if sending else None
    if attempt is not None:
        attempt.unblock()
    return attempt


def send_failed(frame: FrameType, error: BaseException) -> None:
    if (attempt := sent(frame)) is not None:
        attempt.fail(error)


def follow(carrier: object, attempt: Attempt, owner: object) -> None:
    """Find the attempt by the carrier from now on. If the program drops the carrier's owner, it has left."""
    key = key_of(cast(p_void, carrier))
    _dropped(key, None)
    carried[key] = (attempt, ref(owner, partial(_dropped, key)))


def followed(carrier: object) -> Attempt:
    entry = carried.get(key_of(cast(p_void, carrier))) if carried else None
    return None if entry is None else entry[0]


def unfollow(carrier: object) -> Attempt:
    entry = carried.pop(key_of(cast(p_void, carrier)), None) if carried else None
    return None if entry is None else entry[0]


def _dropped(key: int, _: object) -> None:
    if (entry := carried.pop(key, None)) is not None:
        try:
            entry[0].end(LEFT)
        except BaseException as error:
            report(error)


def reply_headers(headers: Any, decoded: cython.bint) -> dict:  # type: ignore[type-arg]
    """The few that the formats read, from a mapping that ignores case. A `decoded` body has no content-encoding."""
    found = {}
    for name, value in headers.items():
        name = name.lower()
        if name in FRAMING_HEADERS or name in TOKEN_HEADERS:
            found[name] = str(value)
    if decoded:
        found.pop("content-encoding", None)
    return found


def record_finished(
    origin: Origin,
    url: str,
    request: bytes,
    status: int | None,
    reply: bytes,
    started_at: int,
    duration_ns: int,
    *,
    headers: Mapping[str, str] | None = None,
    first_token_ns: int | None = None,
    user_agent: str | None = None,
    left: bool = False,
) -> bool:
    """Record an attempt after the fact, and say whether its URL is that of a known format.

    `status` is None if no reply came, `reply` is not compressed, `started_at` is in nanoseconds since the Unix epoch,
    and `user_agent` is like `baml-py/0.226`. `left` is whether the program walked away from it.
    """
    endpoint = recognise("POST", url)
    if endpoint is None:
        return False
    attempt: Attempt = Attempt(origin, wire, endpoint, request, user_agent, started_at)
    if status is not None:
        attempt.answered(status, reply_headers(headers or {}, True))
        attempt.feed(reply)
    attempt.end_as_reported(duration_ns, first_token_ns, left)
    return True
