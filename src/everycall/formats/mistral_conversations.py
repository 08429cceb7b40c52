"""Mistral's Conversations API."""

from collections.abc import Iterator

from everycall.formats import exchange, parts
from everycall.formats.deltas import joined, merge
from everycall.formats.exchange import Endpoint, Fields, Json, Reply, Request, Tokens, version_of
from everycall.formats.parts import Answers, Layout, Part, ToolCall, ToolResult, part_at

LAYOUT = Layout(
    routes={
        "POST /v1/conversations": ("chat", b'"inputs"'),
        "POST /v1/conversations/*": ("chat", b'"inputs"'),
        "POST /v1/conversations/*/restart": ("chat", b'"inputs"'),
    },
    stateful=True,
    history=("inputs",),
    settings=("completion_args",),
    labels=("object", "created_at", "completed_at", "model", "agent_id"),
    call_path=("outputs",),
    call_types=("function.call", "function.call.delta"),
    streamed_text=("content", "text", "arguments"),
)


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    return endpoint.provider in ("", "mistral")  # OpenAI's conversations only store items


def read_request(body: bytes) -> Request:
    fields = Fields(body)
    entries = fields["inputs"]
    return Request(
        model=fields["model"],
        streamed=bool(fields["stream"]),
        instructions_hash=version_of(fields["instructions"]),
        tool_schema_version=version_of(fields["tools"]),
        tool_results=parts.tools_in(ToolResult, entries if type(entries) is list else (), read_block),
    )


def assemble(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {"object": "conversation.response", "conversation_id": None}
    entries: dict[tuple[object, ...], Json] = {}
    for event in events:
        kind, _, stage = event.pop("type").rpartition(".")
        if kind == "conversation.response":
            document |= {"error": event} if stage == "error" else event
        else:
            event.pop("content_index", None)
            if type(event.get("content")) is dict:
                event["content"] = [event["content"]]
            key = (kind, event.pop("output_index", 0), event.get("tool_call_id") or event.get("id"))
            merge(entries.setdefault(key, {"type": kind}), event, ("content", "arguments"))
    return document | {"outputs": joined(list(entries.values()))}, "usage" in document


def summarise(document: Json) -> Reply:
    entries, usage = document["outputs"], document.get("usage") or {}
    sent = exchange.total(usage.get("prompt_tokens"), usage.get("connector_tokens"))
    return Reply(
        response_model=next((entry["model"] for entry in reversed(entries) if entry.get("model")), None),
        tokens=Tokens(sent, usage.get("completion_tokens")),
        tool_calls=parts.tools_in(ToolCall, entries, read_block),
        tool_results=parts.tools_in(ToolResult, entries, read_block),
    )


def find_answers(document: Json) -> Answers:
    return [(("outputs",), None)] if "conversation_id" in document and "outputs" in document else []


def read_block(entry: Json) -> Iterator[Part]:
    kind = entry.get("type")
    if kind in ("function.call", "tool.execution"):
        arguments = exchange.parsed_arguments(entry.get("arguments", ""))
        call = ToolCall(entry.get("tool_call_id") or entry.get("id"), entry["name"], arguments, kind != "function.call")
        yield part_at("call", entry, "arguments", tool=call)
        if call.hosted and entry.get("info"):
            yield part_at("result", entry, "info", tool=ToolResult(call.id, entry["info"], name=call.name))
    elif "tool_call_id" in entry and "result" in entry:
        yield part_at("result", entry, "result", tool=ToolResult(entry["tool_call_id"], entry["result"]))
