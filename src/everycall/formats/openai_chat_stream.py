# cython: binding=False
"""Reassemble a stream of OpenAI's chat completions."""

from typing import Any

from everycall.formats import exchange
from everycall.formats.exchange import Json
from everycall.formats.merging import joined, merge

GROWING = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "reasoning_details", "annotations", "arguments", "input"}
    | {"transcript", "data", "text", "tokens", "token_logprobs", "top_logprobs", "text_offset"}
)


def assemble(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {}
    choices: dict[Any, Any] = {}
    fragments: dict[Any, list[Any]] = {}
    previous: dict[str, Any] = {}
    event: dict[str, Any]
    piece: dict[str, Any]
    choice: dict[str, Any]
    for event in events:
        event.pop("obfuscation", None)  # padding that only streams have
        for piece in event.pop("choices", None) or ():
            index = piece.get("index") or 0
            choice = choices.setdefault(index, {})
            if (delta := piece.pop("delta", None)) is not None:
                if calls := delta.pop("tool_calls", None):
                    fragments.setdefault(index, []).extend(calls)
                if "message" not in choice:
                    choice["message"] = {"role": "assistant", "content": None}
                merge(choice["message"], delta, GROWING)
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
    by_id: dict[Any, Json] = {}
    by_index: dict[Any, Json] = {}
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
