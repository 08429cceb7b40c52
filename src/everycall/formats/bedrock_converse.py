"""Bedrock's Converse API, whose shapes Amazon's Nova models also use through InvokeModel."""

from typing import Any

import msgspec

from everycall.formats import exchange
from everycall.formats.exchange import Json, Reply, Request, Tokens, ToolCall, ToolResult, version_of
from everycall.formats.merging import joined, merge

GROWING = frozenset({"text", "input", "content", "citations"})


class Body(msgspec.Struct, rename="camel"):
    system: Any = None
    tool_config: Json = {}
    messages: list[msgspec.Raw] = []


def read_request(body: bytes) -> Request:
    request = exchange.decode(body, Body)
    latest = exchange.since_last_reply(request.messages)
    return Request(
        instructions_hash=version_of(request.system),
        tool_schema_version=version_of(request.tool_config.get("tools")),
        tool_results=[result for message in latest for result in _results(message["content"])],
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
    return Reply(
        finish_reason=document.get("stopReason"),
        tokens=Tokens(sent, usage.get("outputTokens"), cached, stored),
        tool_calls=[
            ToolCall(call["toolUseId"], call["name"], call.get("input"), call.get("type") == "server_tool_use")
            for block in blocks
            if (call := block.get("toolUse"))
        ],
        tool_results=_results(blocks),
    )


def _results(blocks: list[Json]) -> list[ToolResult]:
    return [
        ToolResult(result["toolUseId"], result.get("content"), result.get("status") == "error")
        for block in blocks
        if (result := block.get("toolResult"))
    ]
