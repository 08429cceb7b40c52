"""Cohere's chat in both versions, and its generate, embed and rerank. Other services rerank in the same shape."""

from collections.abc import Iterator

from everycall.formats import exchange, openai_chat, parts, unknown
from everycall.formats.deltas import append_text, joined, merge
from everycall.formats.exchange import Fields, Json, Reply, Request, Tokens, version_of
from everycall.formats.parts import Answers, Layout, Part, ToolCall, ToolResult, part_at

LAYOUT = Layout(
    routes={
        "POST /v1/chat": ("chat", b'"model" "message"'),
        "POST /v2/chat": ("chat", b'"model" "messages"'),
        "POST /v1/generate": ("completions", b'"model" "prompt"'),
        "POST /v1/embed": ("embeddings", b'"model" "input_type"'),
        "POST /v2/embed": ("embeddings", b'"model" "input_type"'),
        "POST /rerank": ("rerank", b'"model" "documents"'),
    },
    instructions=("preamble",),
    history=("chat_history", "texts"),
    latest=("message", "tool_results"),
    call_fields=("parameters",),
    streamed_text=("text", "thinking", "tool_plan", "arguments"),
    streamed_calls=("tool_calls",),
)
GROWING = frozenset({"text", "thinking", "arguments", "tool_plan"})
ANSWER_KEYS = ("message", "text", "generations", "embeddings", "results", "data")


def read_request(body: bytes) -> Request:
    fields = Fields(body)
    request = openai_chat.read_request(body)  # as version 2 is
    request.instructions_hash = request.instructions_hash or version_of(fields["preamble"])
    request.tool_results += parts.tools_in(ToolResult, [{"tool_results": fields["tool_results"]}], read_block)
    return request


def assemble(events: list[Json]) -> tuple[Json, bool]:
    return _assemble_v1(events) if "event_type" in events[0] else _assemble_v2(events)


def _assemble_v1(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {"text": "", "finish_reason": None}
    for event in events:
        kind = event["event_type"]
        if kind == "stream-end":
            return {"finish_reason": event.get("finish_reason")} | event["response"], True
        if kind == "text-generation":
            append_text(document, "text", event["text"])
        elif kind == "stream-error":
            document["error"] = event["err"]
    return joined(document), False


def _assemble_v2(events: list[Json]) -> tuple[Json, bool]:
    message: Json = {"role": "assistant"}
    document: Json = {"id": events[0].get("id"), "finish_reason": None, "message": message}
    lists: dict[str, dict[int, Json]] = {}
    for event in events:
        delta = event.get("delta") or {}
        for key, piece in (delta.pop("message", None) or {}).items():
            if type(piece) is dict:  # an element of the list under this key
                merge(lists.setdefault(key, {}).setdefault(event.get("index") or 0, {}), piece, GROWING)
            elif piece:
                merge(message, {key: piece}, GROWING)
        document |= delta
    message |= {key: list(elements.values()) for key, elements in lists.items()}
    return joined(document), events[-1]["type"] == "message-end"


def summarise(document: Json) -> Reply:
    if not any(key in document for key in ANSWER_KEYS):
        raise ValueError("no answer")
    reply = unknown.read_common(document)
    usage = document.get("usage") or document.get("meta") or {}
    # Its `tokens` include a prompt of Cohere's own, which is free.
    if counts := usage.get("billed_units") or usage.get("tokens"):
        images = counts.get("image_tokens") or None
        reply.tokens = Tokens(exchange.total(counts.get("input_tokens"), images), counts.get("output_tokens"))
        reply.units = exchange.units(input_image_tokens=images, rerank_searches=counts.get("search_units"))
    reply.response_id = document.get("id") or document.get("response_id")
    reply.finish_reason = (document.get("generations") or [document])[0].get("finish_reason")
    reply.tool_calls = openai_chat.tool_calls(document.get("message") or {})
    reply.tool_calls += parts.tools_in(ToolCall, [document], read_block)
    return reply


def find_answers(document: Json) -> Answers:
    reason = document["finish_reason"]
    return [(("message",), reason)] if "message" in document else [((), reason)] if "text" in document else []


def read_block(block: Json) -> Iterator[Part]:
    """Version 1's answer is one block. Its calls have no ids."""
    if "finish_reason" in block and block.get("text"):
        yield part_at("text", block, "text")
    if len(block) == 1 and type(block.get("message")) is str:
        yield part_at("text", block, "message")
    if "tool_plan" in block:
        yield part_at("thinking", block, "tool_plan")
    for index, call in enumerate(block.get("tool_calls") or ()):
        tool = ToolCall(None, call["name"], call["parameters"])
        yield part_at("call", block, "tool_calls", index, "parameters", tool=tool)
    for index, result in enumerate(block.get("tool_results") or ()):
        yield part_at("result", block, "tool_results", index, "outputs", tool=_result(result))
    if "call" in block and "outputs" in block:
        yield part_at("result", block, "outputs", tool=_result(block))


def _result(sent: Json) -> ToolResult:
    return ToolResult(None, sent["outputs"], name=sent["call"]["name"])
