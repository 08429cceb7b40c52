"""Say so when a model is reached in a way that cannot be recorded, so that its absence is not silent.

Clients that connect from C are watched by name. Any other has to open a socket, and names its host when it does.
"""

import sys
from types import FrameType

from everycall.errors import warn
from everycall.formats.endpoints import provider_at, recognise
from everycall.recorder.hooks import argument, count_issue, current_run, watch

GRPC_METHODS = (b"GenerateContent", b"EmbedContent", b"EmbedContents", b"/GetCompletion", b"/GetCompletionChunk")
# Where a connection is made: a file, a function and its parameter that has the host.
CONNECTORS = (
    ("/ssl.py", "SSLContext.wrap_socket", "server_hostname"),
    ("/ssl.py", "SSLContext.wrap_bio", "server_hostname"),
    ("/anyio/streams/tls.py", "TLSStream.wrap", "hostname"),  # it may leave `wrap_bio` to a thread
    ("/urllib3/contrib/pyopenssl.py", "PyOpenSSLContext.wrap_socket", "server_hostname"),
    ("/socket.py", "create_connection", "address"),
    ("/asyncio/base_events.py", "BaseEventLoop.create_connection", "host"),
)
# The endings of the files in which the watched clients connect. httpx, whatever its package's name, has the first.
WATCHED_CLIENTS = (
    *("/_transports/default.py", "/aiohttp/connector.py", "/urllib3/connection.py", "/http/client.py"),
    *("/lm15/transports/_sync.py", "/lm15/transports/_async.py"),
    *("/websockets/asyncio/client.py", "/websockets/sync/client.py"),
)
# These only carry a connection for whoever calls them.
NETWORK_LIBRARIES = {
    *("aiohappyeyeballs", "anyio", "gevent", "niquests", "socks", "tornado", "trio"),
    *("truststore", "twisted", "urllib3", "urllib3_future", "websocket", "websockets"),
}
MODEL_LIBRARIES = (
    *("anthropic", "cerebras", "cohere", "dspy", "fireworks", "google.genai", "google.generativeai", "groq", "litellm"),
    *("lm15", "mistralai", "ollama", "openai", "replicate", "together", "vertexai", "voyageai", "xai_sdk"),
)


def install() -> None:
    for suffix, qualname, parameter in CONNECTORS:
        _watch_connector(suffix, qualname, parameter)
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
        "are not recorded. Use httpx, aiohttp or requests, or report them with everycall.model_request().",
    )


def _watch_connector(suffix: str, qualname: str, parameter: str) -> None:
    def started(frame: FrameType, _: object) -> None:
        host = argument(frame, parameter)
        host = host[0] if type(host) is tuple and host else host
        host = host.decode(errors="replace") if type(host) is bytes else host
        if type(host) is str and (client := _unwatched_client(frame)) is not None:
            library = next((name for name in MODEL_LIBRARIES if f"{client}.".startswith(f"{name}.")), None)
            if library is not None:
                notice(f"{library}'s own client")
            elif provider_at(host.lower()) is not None:
                notice(f"an unknown client of {host.lower()}")

    watch(suffix, qualname, started=started, optional=True)


def _unwatched_client(frame: FrameType | None) -> str | None:
    """The module that asks for the connection, or None if a watched client does. It is empty if none shows."""
    client: str | None = ""
    while frame is not None:
        if frame.f_code.co_filename.endswith(WATCHED_CLIENTS):
            return None
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package == "anyio" and frame.f_code.co_qualname == "WorkerThread.run":
            client = None  # `TLSStream.wrap` was judged where it was called
        elif package not in NETWORK_LIBRARIES and package not in sys.stdlib_module_names and "httpcore" not in module:
            return module
        frame = frame.f_back
    return client


def _grpc(frame: FrameType, _: object) -> None:
    if getattr(argument(frame, "self"), "_method", b"").endswith(GRPC_METHODS):
        notice("grpc")


def _curl(frame: FrameType, _: object) -> None:
    endpoint = recognise(str(argument(frame, "method")).upper(), str(argument(frame, "url")))
    if endpoint is not None and endpoint.needed_key is None:
        notice("curl_cffi")
