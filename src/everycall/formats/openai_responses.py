"""OpenAI's responses API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from everycall.formats import exchange
from everycall.formats.deltas import append_text, joined
from everycall.formats.exchange import Endpoint, Json, Reply, Request, Tokens, version_of
from everycall.formats.parts import Answers, Layout, Part, ToolCall, ToolResult, media_at, part_at

LAYOUT = Layout(
    routes={
        "POST /responses": ("chat", b'"model" "input"'),
        "GET /responses/*": ("chat", None),
        "POST /responses/*/cancel": ("chat", None),
        "POST /responses/compact": ("compact", b'"model"'),
    },
    instructions=("instructions",),
    history=("input",),
    tools=("tools",),
    call_path=("output", "response", "item"),
    call_types=("function_call", "custom_tool_call"),
    streamed_text=("delta", "text", "arguments"),
)
CLOSING = ("response.completed", "response.incomplete", "response.failed")
# A delta event: (the item's list that it grows a part of, if any, and the key that it grows)
DELTAS = {
    "response.output_text.delta": ("content", "text"),
    "response.refusal.delta": ("content", "refusal"),
    "response.reasoning_text.delta": ("content", "text"),
    "response.reasoning_summary_text.delta": ("summary", "text"),
    "response.function_call_arguments.delta": (None, "arguments"),
    "response.mcp_call_arguments.delta": (None, "arguments"),
    "response.custom_tool_call_input.delta": (None, "input"),
    "response.code_interpreter_call_code.delta": (None, "code"),
}
PARTS = {"response.content_part.added": "content", "response.reasoning_summary_part.added": "summary"}
ARGUMENT_KEYS = ("arguments", "input", "action", "code", "queries", "revised_prompt")
RESULT_KEYS = ("error", "output", "outputs", "result", "results", "tools")
ENVELOPE_KEYS = ("id", "call_id", "type", "status", "caller", "created_by", "execution")


class Body(msgspec.Struct):
    model: str | None = None
    stream: bool | None = None
    input: list[msgspec.Raw] | str | None = None
    instructions: Any = None
    prompt: Json | None = None
    tools: Any = None
    previous_response_id: str | None = None


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    endpoint.fetches = bool(endpoint.id)
    return not endpoint.fetches or bool(endpoint.provider) or endpoint.id.startswith("resp_")


def read_request(body: bytes) -> Request:
    request = exchange.decode(body, Body)
    items = request.input if type(request.input) is list else []
    stored_prompt = request.prompt and [request.prompt.get("id"), request.prompt.get("version")]
    instructions = [request.instructions, stored_prompt, *exchange.leading_instructions(items)]
    return Request(
        model=request.model,
        streamed=bool(request.stream),
        instructions_hash=version_of([part for part in instructions if part]),
        tool_schema_version=version_of(request.tools),
        previous_response_id=request.previous_response_id,
        # Calls and outputs may alternate, so a call does not mark where the model's last turn ended.
        tool_results=[_result(item) for item in exchange.since_last_reply(items) if _is_output(item)],
    )


def assemble(events: list[Json]) -> tuple[Json, bool]:
    last = next((event for event in reversed(events) if "response" in event), {})
    document, closed = last.get("response", {}), last.get("type") in CLOSING
    if closed and document.get("output"):
        return document, True
    items: dict[int, Json] = {}
    for event in events:
        kind = event["type"]
        if kind in ("response.output_item.added", "response.output_item.done"):
            items[event["output_index"]] = event["item"]
        elif kind in PARTS:
            item = items[event["output_index"]]
            item[PARTS[kind]] = [*(item.get(PARTS[kind]) or ()), event["part"]]
        elif kind in DELTAS:
            parts, key = DELTAS[kind]
            item = items[event["output_index"]]
            append_text(item[parts][event[f"{parts}_index"]] if parts else item, key, event["delta"])
    return document | {"output": joined([items[index] for index in sorted(items)])}, closed


def summarise(document: Json) -> Reply:
    usage = document.get("usage") or {}
    cache = usage.get("input_tokens_details") or {}
    status = None if document.get("status") == "in_progress" else document.get("status")
    reply = Reply(
        response_id=document.get("id"),
        response_model=document.get("model"),
        finish_reason=(document.get("incomplete_details") or {}).get("reason") or status,
        tokens=Tokens(
            usage.get("input_tokens"),
            exchange.with_hidden_output(usage, usage.get("input_tokens"), usage.get("output_tokens")),
            cache.get("cached_tokens", cache.get("cache_read_input_tokens")),
            cache.get("cache_write_tokens"),
            (usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        ),
        units=_searches(document, usage) if usage else {},
        billed_usd=exchange.billed(usage),
        service_tier=document.get("service_tier"),
    )
    reply.tool_results = [_result(item) for item in document["output"] if _is_output(item)]
    answered = {result.id for result in reply.tool_results}
    for item in document["output"]:
        if item["type"].endswith("_call"):
            reply.tool_calls.append(call := _call(item))
            if call.hosted and item.get("status") in (None, "completed", "failed"):
                reply.tool_results.append(_result(item))
            call.hosted = call.hosted or call.id in answered
    return exchange.of_job(reply, document.get("status")) if document.get("background") else reply


def _searches(document: Json, usage: Json) -> dict[str, float]:
    """As the reply counts them, or else by its calls. Opening a page that a search found is free."""
    kinds = [item["type"] for item in document["output"] if _action(item) in (None, "search")]
    counted = ((document.get("tool_usage") or {}).get("web_search") or {}).get("num_requests")
    counted = counted or ((usage.get("tool_calls_details") or {}).get("search_web") or {}).get("invocation")
    return exchange.units(
        web_searches=counted or kinds.count("web_search_call"), storage_searches=kinds.count("file_search_call")
    )


def _action(item: Json) -> Any:
    return action.get("type") if type(action := item.get("action")) is dict else None


def find_answers(document: Json) -> Answers:
    return [(("output",), document.get("status"))] if type(document.get("output")) is list else []


def read_block(item: Json) -> Iterator[Part]:
    kind = item.get("type") or ""
    if kind == "reasoning":
        lists = [key for key in ("summary", "content") if item.get(key)]
        sizes = {key: len(item[key]) if type(item[key]) is list else 1 for key in lists}
        places = [(key, index, "text") for key, size in sizes.items() for index in range(size)]
        yield from [part_at("thinking", item, *place) for place in places] or [part_at("thinking", item)]
    elif kind == "input_file":
        yield from media_at("document", item, "file_url" if item.get("file_url") else "file_data")
    elif kind.endswith("_call"):
        yield part_at("call", item, *_first(item, ARGUMENT_KEYS), tool=_call(item))
    if _is_output(item) or (kind.endswith("_call") and _first(item, RESULT_KEYS)):
        yield part_at("result", item, *_first(item, RESULT_KEYS), tool=_result(item))


def _first(item: Json, keys: tuple[str, ...]) -> list[str]:
    """The path to the first of `keys` that has a value, or to the item itself."""
    return [key for key in keys if item.get(key) is not None][:1]


def _is_output(item: Json) -> bool:
    return (item.get("type") or "").endswith("_output")


def _call(item: Json) -> ToolCall:
    """The program answers a call by its call_id. The provider's own tools have none, and hold their result."""
    name = item.get("name") or item["type"].removesuffix("_call")
    return ToolCall(item.get("call_id") or item.get("id"), name, _arguments(item), hosted=not item.get("call_id"))


def _arguments(item: Json) -> Any:
    if "arguments" in item:
        return exchange.parsed_arguments(item["arguments"])
    if "input" in item:
        return item["input"]
    return {key: value for key, value in item.items() if key not in ENVELOPE_KEYS and key not in RESULT_KEYS}


def _result(item: Json) -> ToolResult:
    content = next((item[key] for key in RESULT_KEYS if item.get(key) is not None), None)
    failed = bool(item.get("error")) or item.get("status") == "failed"
    return ToolResult(item.get("call_id") or item.get("id"), content, failed)
