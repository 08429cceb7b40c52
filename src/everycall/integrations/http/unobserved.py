"""Say so when a model is reached in a way that cannot be recorded, so that its absence is not silent."""

from __future__ import annotations

from everycall.errors import warn
from everycall.formats.endpoints import recognise
from everycall.recorder.hooks import argument, count_issue, current_run, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

SOCKET_PATHS = (
    "/v1/realtime",
    "/openai/realtime",
    "/v1/responses",
    "BidiGenerateContent",
    "BidiGenerateContentConstrained",
)
GRPC_METHODS = (b"GenerateContent", b"EmbedContent", b"EmbedContents", b"/GetCompletion", b"/GetCompletionChunk")


def install() -> None:
    watch("/websockets/uri.py", "parse_uri", started=lambda frame, _: _socket(argument(frame, "uri")))
    watch("/aiohttp/client.py", "ClientSession._ws_connect", started=lambda frame, _: _socket(argument(frame, "url")))
    for kind in ("UnaryUnary", "UnaryStream"):
        watch("/grpc/_channel.py", f"_{kind}MultiCallable.__call__", started=_grpc)
        watch("/grpc/aio/_channel.py", f"{kind}MultiCallable.__call__", started=_grpc)
    watch("/grpc/_channel.py", "_UnaryUnaryMultiCallable.with_call", started=_grpc)
    for session in ("Session", "AsyncSession"):
        watch("/curl_cffi/requests/session.py", f"{session}.request", started=_curl)


def notice(transport: str) -> None:
    count_issue(current_run(), "profiler", "unobserved_transport", transport)
    warn(
        f"transport {transport}",
        f"a model is being reached through {transport}, which cannot be observed, so those requests and their tokens "
        "are not recorded. Use the provider's HTTP transport, with httpx, aiohttp or requests.",
    )


def _socket(url: object) -> None:
    if str(url).partition("?")[0].endswith(SOCKET_PATHS):
        notice("websocket")


def _grpc(frame: FrameType, _: object) -> None:
    if getattr(argument(frame, "self"), "_method", b"").endswith(GRPC_METHODS):
        notice("grpc")


def _curl(frame: FrameType, _: object) -> None:
    endpoint = recognise(str(argument(frame, "method")).upper(), str(argument(frame, "url")))
    if endpoint is not None and endpoint.needed_key is None:
        notice("curl_cffi")
