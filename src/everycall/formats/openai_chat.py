"""OpenAI's chat completions, and the text completions and embeddings that share their envelope."""

from typing import Any

import msgspec

from everycall.formats import exchange
from everycall.formats.exchange import Json, Reply, Request, Tokens, ToolCall, ToolResult, version_of
from everycall.formats.openai_chat_stream import assemble

__all__ = ["assemble", "read_request", "summarise"]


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
