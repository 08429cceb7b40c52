"""Bedrock's Converse API, whose shapes Amazon's Nova models also use through InvokeModel."""

from collections.abc import Iterator
from typing import Any

import msgspec

from everycall.formats import exchange, parts
from everycall.formats.deltas import joined, merge
from everycall.formats.exchange import Endpoint, Json, Reply, Request, Tokens, version_of
from everycall.formats.parts import Answers, Layout, Part, ToolCall, ToolResult, media_at, part_at

LAYOUT = Layout(
    routes={"POST /converse": ("chat", None), "POST /converse-stream": ("chat", None)},
    instructions=("system",),
    history=("messages",),
    tools=("toolConfig",),
    settings=("inferenceConfig",),
    call_path=("output", "message", "content", "contentBlockStart", "start"),
    call_keys=("toolUse",),
    streamed_text=("text", "input"),
)
GROWING = frozenset({"text", "input", "content", "citations"})


class Body(msgspec.Struct, rename="camel"):
    system: Any = None
    tool_config: Json = {}
    messages: list[msgspec.Raw] = []


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    # A model may be an ARN, whose colons and slashes are escaped.
    endpoint.model = "/".join(path[:-1]).partition("/model/")[2].replace("%3A", ":").replace("%2F", "/")
    endpoint.streamed = path[-1].endswith("stream")
    if "embed" in endpoint.model:
        endpoint.operation = "embeddings"
    return bool(endpoint.model)


def read_request(body: bytes) -> Request:
    request = exchange.decode(body, Body)
    blocks = [block for message in exchange.since_last_reply(request.messages) for block in message["content"]]
    return Request(
        instructions_hash=version_of(request.system),
        tool_schema_version=version_of(request.tool_config.get("tools")),
        tool_results=parts.tools_in(ToolResult, blocks, read_block),
    )


def assemble(events: list[Json]) -> tuple[Json, bool]:
    message: Json = {"role": "assistant"}
    document: Json = {"output": {"message": message}}
    blocks: dict[int, Json] = {}
    for event in events:
        if piece := event.get("contentBlockDelta") or event.get("contentBlockStart"):
            block = blocks.setdefault(piece["contentBlockIndex"], {})
            merge(block, _as_block(piece["delta"]) if "delta" in piece else piece["start"], GROWING)
        else:
            document |= event.get("messageStop") or event.get("metadata") or {}
    document.pop("p", None)  # padding that only streams have
    message["content"] = [_finished(joined(blocks[index])) for index in sorted(blocks)]
    return document, any("metadata" in event for event in events)


def _as_block(delta: Json) -> Json:
    if (reasoning := delta.get("reasoningContent")) and "redactedContent" not in reasoning:
        return {"reasoningContent": {"reasoningText": reasoning}}
    if "citation" in delta:
        return {"citations": [delta["citation"]]}
    return {"toolResult": {"content": delta["toolResult"]}} if "toolResult" in delta else delta


def _finished(block: Json) -> Json:
    if "citations" in block:
        return {"citationsContent": {"content": [{"text": block.get("text", "")}], "citations": block["citations"]}}
    if call := block.get("toolUse"):
        call["input"] = exchange.parsed_arguments(call.get("input", ""))
    return block


def summarise(document: Json) -> Reply:
    blocks = document["output"]["message"]["content"]
    usage = document.get("usage") or {}
    cached = usage.get("cacheReadInputTokens", usage.get("cacheReadInputTokenCount"))
    stored = usage.get("cacheWriteInputTokens", usage.get("cacheWriteInputTokenCount"))
    sent = exchange.total(usage.get("inputTokens"), cached, stored)
    for_an_hour = [each.get("inputTokens") for each in usage.get("cacheDetails") or () if each.get("ttl") == "1h"]
    return Reply(
        finish_reason=document.get("stopReason"),
        tokens=Tokens(sent, usage.get("outputTokens"), cached, stored),
        units=exchange.units(cache_write_1h_tokens=exchange.total(*for_an_hour)),
        service_tier=(document.get("serviceTier") or {}).get("type"),
        tool_calls=parts.tools_in(ToolCall, blocks, read_block),
        tool_results=parts.tools_in(ToolResult, blocks, read_block),
    )


def find_answers(document: Json) -> Answers:
    return [(("output", "message"), document.get("stopReason"))] if "message" in document.get("output", ()) else []


def read_block(block: Json) -> Iterator[Part]:
    if used := block.get("toolUse"):
        call = ToolCall(used["toolUseId"], used["name"], used.get("input"), used.get("type") == "server_tool_use")
        yield part_at("call", block, "toolUse", "input", tool=call)
    elif sent := block.get("toolResult"):
        result = ToolResult(sent["toolUseId"], sent.get("content"), sent.get("status") == "error")
        yield part_at("result", block, "toolResult", "content", tool=result)
    elif "reasoningContent" in block:
        yield part_at("thinking", block, "reasoningContent", "reasoningText", "text")
    for kind in ("image", "audio", "video", "document"):
        if type(sent := block.get(kind)) is dict and "source" in sent:
            media_type = kind if kind == "document" else f"{kind}/{sent.get('format')}"
            yield from media_at(media_type, block, kind, "source", "bytes")
