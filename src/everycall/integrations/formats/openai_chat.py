"""OpenAI's chat completions, and the text completions and embeddings that share their envelope."""

from typing import Any

import msgspec

from everycall.integrations.formats import exchange
from everycall.integrations.formats.exchange import Json, Reply, Request, Tokens, ToolCall, ToolResult, version_of
from everycall.integrations.formats.merging import joined, merge

GROWING = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "reasoning_details", "annotations", "arguments", "input"}
    | {"transcript", "data", "text", "tokens", "token_logprobs", "top_logprobs", "text_offset"}
)


class Body(msgspec.Struct):
    model: str | None = None
    stream: bool | None = None
    messages: list[msgspec.Raw] | None = None
    tools: Any = None
    functions: Any = None
    system: Any = None  # in Ollama's requests, which otherwise have this shape


def read_request(body: bytes) -> Request:
    return request_from(exchange.decode(body, Body))


def request_from(body: Body) -> Request:
    return Request(
        model=body.model,
        streamed=bool(body.stream),
        instructions_hash=version_of(body.system or exchange.leading_instructions(body.messages or [])),
        tool_schema_version=version_of(body.tools or body.functions),
        tool_results=[
            ToolResult(sent.get("tool_call_id"), sent.get("content"), name=sent.get("name") or sent.get("tool_name"))
            for sent in exchange.since_last_reply(body.messages or [])
            if sent.get("role") in ("tool", "function")
        ],
    )


def assemble(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {}
    choices: dict[int, Json] = {}
    fragments: dict[int, list[Json]] = {}
    previous: Json = {}
    for event in events:
        event.pop("obfuscation", None)  # padding that only streams have
        for piece in event.pop("choices", None) or ():
            index = piece.get("index") or 0
            choice = choices.setdefault(index, {})
            if (delta := piece.pop("delta", None)) is not None:
                if calls := delta.pop("tool_calls", None):
                    fragments.setdefault(index, []).extend(calls)
                merge(choice.setdefault("message", {"role": "assistant", "content": None}), delta, GROWING)
            merge(choice, piece, GROWING)
        if event != previous:
            merge(document, previous := event)
    for index, pieces in fragments.items():
        choices[index]["message"]["tool_calls"] = _assemble_calls(pieces)
    if document.get("object") == "chat.completion.chunk":
        document["object"] = "chat.completion"
    return document | {"choices": joined([choices[index] for index in sorted(choices)])}, False


def _assemble_calls(fragments: list[Json]) -> list[Json]:
    """Some servers number every call 0, or not at all, so an id outranks the index."""
    calls: list[Json] = []
    by_id: dict[str, Json] = {}
    by_index: dict[int | None, Json] = {}
    for fragment in fragments:
        index, call_id = fragment.pop("index", None), fragment.get("id")
        name = (fragment.get("function") or {}).get("name")
        call = by_id.get(call_id) if call_id else by_index.get(index)
        # With no ids either, only a second name shows that a second call has begun.
        if call is None or (name and not call.get("id") and _is_whole(call)):
            call = {}
            calls.append(call)
        by_index[index] = call
        if call_id:
            by_id[call_id] = call
        merge(call, fragment, GROWING)
    return calls


def _is_whole(call: Json) -> bool:
    arguments = joined(call.get("function", {}).get("arguments"))
    return bool(arguments) and type(exchange.parsed_arguments(arguments)) is dict


def summarise(document: Json) -> Reply:
    choices = [] if "data" in document else document["choices"]
    return Reply(
        response_id=document.get("id"),
        response_model=document.get("model"),
        finish_reason=choices[0].get("finish_reason") if choices else None,
        tokens=_tokens(document.get("usage") or (document.get("x_groq") or {}).get("usage") or {}),
        tool_calls=[call for choice in choices for call in tool_calls(choice.get("message") or {})],
    )


def tool_calls(message: Json) -> list[ToolCall]:
    calls = []
    for call in message.get("tool_calls") or ([{"function": old}] if (old := message.get("function_call")) else []):
        if custom := call.get("custom"):
            calls.append(ToolCall(call.get("id"), custom["name"], custom.get("input")))
        elif (function := call.get("function")) and function.get("name"):
            arguments = exchange.parsed_arguments(function.get("arguments", ""))
            calls.append(ToolCall(call.get("id"), function["name"], arguments))
    return calls


def _tokens(usage: Json) -> Tokens:
    sent, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    cache = usage.get("prompt_tokens_details") or {}
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    # Some compatible servers count reasoning apart from the completion, which their total gives away.
    if reasoning and written is not None and usage.get("total_tokens") == (sent or 0) + written + reasoning:
        written += reasoning
    return Tokens(sent, written, cache.get("cached_tokens"), cache.get("cache_write_tokens"), reasoning)
