"""Record BAML functions called through baml-py, by watching the client that `baml-cli generate` writes.

BAML makes its requests from Rust, where no Python HTTP client sees them. So each call gets one more collector,
which is read when the call ends. A stream is read by a thread of BAML's, so it is spawned work: it begins when the
program first asks it for something, and ends when the reply does.
"""

from __future__ import annotations

import _thread
import os
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from everycall.integrations.baml.attempts import record_attempts
from everycall.integrations.baml.source import describe
from everycall.recorder.hooks import PARSE_ERRORS, ForeignCall, ForeignFunction, argument, watch

if TYPE_CHECKING:
    from types import FrameType

    from everycall.evidence import facts


RUNTIME, MANAGER = "/baml_client/runtime.py", "DoNotUseDirectlyCallManager"
STREAMS = "/baml_py/stream.py"


def install() -> None:
    watch(RUNTIME, f"{MANAGER}.__resolve", returned=options_resolved)
    for method in ("create_sync_stream", "create_async_stream"):
        watch(RUNTIME, f"{MANAGER}.{method}", raised=stream_refused)
    for stream in ("BamlSyncStream", "BamlStream"):
        watch(STREAMS, f"{stream}.__init__", started=stream_made)
        watch(STREAMS, f"{stream}.__drive_to_completion_in_bg", started=stream_started)
        watch(STREAMS, f"{stream}.__drive_to_completion", returned=stream_read, raised=stream_read)
        watch(
            STREAMS,
            f"{stream}.get_final_response",
            started=result_asked_for,
            returned=result_given,
            raised=result_refused,
        )


PLAIN_CALLS = ("call_function_sync", "call_function_async")
STREAMED_CALLS = ("create_sync_stream", "create_async_stream")
PARSE_ERRORS.add("BamlValidationError")


class Stream:
    def __init__(self, call: ForeignCall, function: ForeignFunction) -> None:
        self.call, self.function = call, function
        self.started = self.awaited = False


# By thread: between resolving a stream's options and making its object, nothing is awaited.
being_made: dict[int, Stream] = {}
streams: WeakKeyDictionary[object, Stream] = WeakKeyDictionary()


def options_resolved(frame: Any, options: Any) -> None:
    manager = frame.f_back
    if manager.f_code.co_name not in PLAIN_CALLS + STREAMED_CALLS:
        return
    runtime = manager.f_globals
    collector = runtime["baml_py"].Collector("everycall")
    # The list may be the program's own, so it is not appended to.
    options.collectors = [*options.collectors, collector]
    call = ForeignCall(argument(manager, "args"), partial(record_attempts, runtime["baml_py"], collector))
    function = _function(runtime["__name__"], runtime["__file__"], argument(manager, "function_name"))
    if manager.f_code.co_name in PLAIN_CALLS:
        call.run_in(manager.f_back, function)
    else:
        being_made[_thread.get_ident()] = Stream(call, function)


def stream_refused(frame: FrameType, _: object) -> None:
    if (stream := being_made.pop(_thread.get_ident(), None)) is not None:
        stream.call.run_in(frame.f_back, stream.function)


def stream_made(frame: FrameType, _: object) -> None:
    if (stream := being_made.pop(_thread.get_ident(), None)) is not None:
        streams[argument(frame, "self")] = stream


def stream_started(frame: FrameType, _: object) -> None:
    if (stream := _stream_of(frame)) is not None and not stream.started:
        stream.started = True
        stream.call.spawn(stream.function)


def stream_read(frame: FrameType, outcome: object) -> None:
    """The program may never ask for the result, so unless it is waiting for that, it is worked out here."""
    if (stream := _stream_of(frame)) is None or stream.awaited:
        return
    if isinstance(outcome, BaseException):
        stream.call.fail(outcome)
        return
    owner = frame.f_code.co_qualname.partition(".")[0]
    try:
        result = getattr(argument(frame, "self"), f"_{owner}__final_coerce")(outcome)
    except Exception as error:
        stream.call.fail(error)
    else:
        stream.call.succeed(result)


def result_asked_for(frame: FrameType, _: object) -> None:
    if (stream := _stream_of(frame)) is not None:
        stream.awaited = True


def result_given(frame: FrameType, result: object) -> None:
    if (stream := _stream_of(frame)) is not None:
        stream.call.succeed(result)


def result_refused(frame: FrameType, error: BaseException) -> None:
    if (stream := _stream_of(frame)) is not None:
        stream.call.fail(error)


def _stream_of(frame: FrameType) -> Stream | None:
    return streams.get(argument(frame, "self"))


@cache
def _function(module: str, file: str, name: str) -> ForeignFunction:
    """`module` and `file` are those of the generated client's runtime."""
    package, folder = module.rpartition(".")[0], os.path.dirname(file)
    return ForeignFunction("baml", package, name, partial(_describe, package, folder))


def _describe(package: str, folder: str, fact: facts.Function, root: str) -> None:
    describe(package, os.path.realpath(folder), fact, root)
