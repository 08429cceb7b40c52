"""Anthropic's managed agents. The program sends a session events, and fetches those of its model requests.

Each of those requests becomes a document like a message, whose content is the events that followed its start.
"""

from collections.abc import Iterable, Iterator

from everycall.formats import anthropic, exchange, parts
from everycall.formats.exchange import Endpoint, Fields, Json, Reply, Request
from everycall.formats.parts import Layout, Part, ToolCall, ToolResult, part_at

LAYOUT = Layout(
    routes={
        "POST /v1/sessions": ("chat", b'"environment_id" "agent"'),
        "GET /v1/sessions/*": ("chat", None),
        "POST /v1/sessions/*/events": ("chat", b'"events" "user.'),
        "GET /v1/sessions/*/events": ("chat", None),
        "GET /v1/sessions/*/events/stream": ("chat", None),
        "GET /v1/sessions/*/threads/*/events": ("chat", None),
        "GET /v1/sessions/*/threads/*/stream": ("chat", None),
    },
    stateful=True,
    latest=("events",),
    roles={"user.message": "user", "agent.message": "assistant", "system.message": "system"},
    labels=("processed_at",),
    call_path=("data",),
    call_types=("agent.custom_tool_use",),
)
RESULT_KEYS = ("custom_tool_use_id", "mcp_tool_use_id", "tool_use_id")
MOST_SESSIONS = 4096
# Only a session's own description names its model.
_models: dict[str, str] = {}


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    is_a_session = "sessions" in path[-2:]
    endpoint.fetches = endpoint.fetches or is_a_session
    if not endpoint.provider and is_a_session and endpoint.id:
        return endpoint.id.startswith("sesn_")
    return endpoint.provider in ("", "anthropic")


def read_request(body: bytes) -> Request:
    return Request(tool_results=parts.tools_in(ToolResult, Fields(body)["events"] or (), read_block))


def summarise(document: Json) -> Reply:
    """Events were taken in."""
    return Reply(is_a_request=False, job="session", is_under_way=True)


def read_fetched(endpoint: Endpoint, documents: Iterable[Json], is_stream: bool) -> Iterator[Reply]:
    events = [event for document in documents for event in document.get("data", [document])]
    if events and (events[0].get("processed_at") or "") > (events[-1].get("processed_at") or "~"):
        events.reverse()
    requests: list[Json] = []
    for event in events:
        kind = event["type"]
        if kind in ("session", "session.updated") and event.get("agent"):
            if len(_models) >= MOST_SESSIONS:
                del _models[next(iter(_models))]
            _models[event["id"] if kind == "session" else endpoint.id] = event["agent"]["model"]["id"]
        # A page of a list, or a stream that was opened late, may lack a request's start.
        ends_another = kind == "span.model_request_end" and (not requests or "usage" in requests[-1])
        is_first = not requests and kind.endswith(("agent.message", "tool_use"))
        if kind == "span.model_request_start" or ends_another or is_first:
            requests.append({"id": event.get("id"), "model": _models.get(endpoint.id), "content": []})
        if not requests:
            continue
        latest = requests[-1]
        if kind == "span.model_request_end":
            latest |= {"id": event["id"], "usage": event["model_usage"]}
            if event.get("is_error"):
                latest["error"] = "the model request failed"
        elif kind == "session.status_idle":
            latest.setdefault("stop_reason", event["stop_reason"]["type"])
        elif kind.startswith("agent.") or kind.endswith("tool_result"):
            latest["content"].append(event)
    # A list is read again later. A stream that ends in the middle of a request has lost its tokens.
    return (_reply(request) for request in requests if "usage" in request or is_stream)


def _reply(request: Json) -> Reply:
    reply = anthropic.summarise(request | {"content": [], "stop_reason": ""})
    reply.finish_reason, reply.job = request.get("stop_reason"), "session"
    reply.keys, reply.is_cancelled = [request["id"]], "usage" not in request
    reply.tool_calls = parts.tools_in(ToolCall, request["content"], read_block)
    reply.tool_results = parts.tools_in(ToolResult, request["content"], read_block)
    return exchange.with_document(reply, request)


def read_block(event: Json) -> Iterator[Part]:
    side, dot, kind = event["type"].partition(".")
    if dot and kind.endswith("tool_use"):
        call = ToolCall(event["id"], event["name"], event.get("input"), hosted=kind != "custom_tool_use")
        yield part_at("call", event, "input", tool=call)
    elif dot and kind.endswith("tool_result"):
        call_id = next(filter(None, map(event.get, RESULT_KEYS)), None)
        result = ToolResult(call_id, event.get("content"), bool(event.get("is_error")))
        yield part_at("result", event, "content", tool=result)
    elif (side, kind) == ("agent", "thinking"):
        yield part_at("thinking", event, "content")
