"""Keep a request open while its response is streamed, when no known server's frame spans that.

Whoever reads the stream may do other work between chunks, as a test does, so the run is entered for each chunk.
"""

from __future__ import annotations

from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.integrations.servers.request import Request

# By the id of the object that stands for the stream, with a weak reference to it.
streams: dict[int, tuple[Request, object]] = {}


def hand_to_stream(request: Request, stream: object, *, step_out: bool = True) -> None:
    key = id(stream)
    streams[key] = request, ref(stream, lambda _: _close(key, GeneratorExit()))
    if step_out:
        request.scope.step_out()


def chunk_is_asked_for(stream: object) -> None:
    if id(stream) in streams:
        streams[id(stream)][0].scope.step_in()


def chunk_ends(stream: object, chunk: object) -> None:
    if id(stream) in streams:
        request = streams[id(stream)][0]
        request.wrote(chunk)
        request.scope.step_out()


def stream_ends(stream: object, error: BaseException | None) -> None:
    _close(id(stream), error)


def _close(key: int, error: BaseException | None) -> None:
    if key in streams:
        request = streams.pop(key)[0]
        if error is not None:
            request.failed(error)
        request.close()
