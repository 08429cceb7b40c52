"""Read a model request or response, in any provider's shape, as a chat.

A body is whatever a program sent, so no shape is taken on trust: a part that is not recognised is shown as it is.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from everycall.web.values import Node, Path, image_in, tree

SHOWN_PARTS = 40
SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
HISTORY_KEYS = ("messages", "contents", "input", "prompt", "inputText")
ANSWER_KEYS = ("choices", "candidates", "output", "outputs", "results", "generations")
ANSWER_TEXT_KEYS = ("content", "message", "response", "generation", "completion")
TEXT_KEYS = ("text", "outputText", "refusal")
THINKING_KEYS = ("thinking", "reasoning_content", "reasoning", "reasoningContent")
CALL_KEYS = ("function", "custom", "functionCall", "function_call", "toolUse")
RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
IMAGE_KEYS = ("image_url", "url", "source", "image", "inlineData", "inline_data", "data", "bytes", "result")
ROLES = {"model": "assistant", "developer": "system", "function": "tool"}


class Part(NamedTuple):
    """`kind` is text, thinking, call, result, remote (an image that is only named) or other."""

    kind: str
    path: Path
    value: object
    name: str = ""
    id: str = ""

    @property
    def node(self) -> Node:
        # Arguments and results often travel as JSON text. One too large to show whole stays text, which has a path.
        if self.kind in ("call", "result") and isinstance(self.value, str) and len(self.value) < 500:
            with suppress(ValueError, RecursionError):
                parsed = msgspec.json.decode(self.value)
                if isinstance(parsed, dict) and '"$' not in self.value and _is_whole(node := tree(parsed)):
                    return node
        return tree(self.value, path=self.path)


class Message(NamedTuple):
    role: str
    parts: list[Part]


def sent(request: object) -> list[Message]:
    if not isinstance(request, dict):
        return []
    messages = [Message("system", list(_parts(request[key], (key,)))) for key in SYSTEM_KEYS if request.get(key)]
    if key := _first(request, HISTORY_KEYS):
        messages += (_message(item, path, "user") for item, path in _items(request[key], (key,)))
    return messages


def answered(response: object) -> list[Message]:
    if not isinstance(response, dict):
        return []
    if key := _first(response, ANSWER_KEYS):
        return [_message(item, path, "assistant") for item, path in _items(response[key], (key,))]
    if key := _first(response, ANSWER_TEXT_KEYS):
        if key == "message" and not isinstance(response[key], dict):  # Bedrock words its errors so.
            return []
        item, path = (response, ()) if key == "content" else (response[key], (key,))
        return [_message(item, path, "assistant")]
    return []


def _is_whole(node: Node) -> bool:
    return not node.hidden and node.kind != "image" and all(map(_is_whole, node.children))


def _first(holder: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if holder.get(key)), None)


def _items(value: object, path: Path) -> Iterator[tuple[Any, Path]]:
    if isinstance(value, list):
        yield from ((item, (*path, index)) for index, item in enumerate(value))
    else:
        yield value, path


def _label(holder: dict[str, Any], *keys: str) -> str:
    return next((holder[key][:200] for key in keys if isinstance(holder.get(key), str)), "")


def _message(item: object, path: Path, role: str) -> Message:
    if not isinstance(item, dict):
        return Message(role, list(_parts(item, path)))
    for key in ("message", "content"):
        if (
            isinstance(inner := item.get(key), dict)
            and "role" not in item
            and not inner.keys().isdisjoint(("role", "parts", "content"))
        ):
            return _message(inner, (*path, key), role)
    named = _label(item, "role")
    role = ROLES.get(named, named or role)
    if role == "tool" and "content" in item:
        names = _label(item, "name", "tool_name"), _label(item, "tool_call_id")
        return Message(role, [Part("result", (*path, "content"), item["content"], *names)])
    if not named and "parts" not in item and _label(item, "type") != "message":
        parts = list(_parts(item, path))
        by_kind = {"call": "assistant", "thinking": "assistant", "result": "tool"}
        return Message(by_kind.get(parts[0].kind, role) if parts else role, parts)
    parts = [Part("thinking", (*path, key), item[key]) for key in THINKING_KEYS if item.get(key)]
    for key in ("content", "parts", "refusal", "images", "audio", "tool_calls"):
        parts += _parts(item[key], (*path, key)) if item.get(key) else ()
    if item.get("function_call"):
        parts.append(_part({"function_call": item["function_call"]}, path))
    return Message("tool" if parts and all(part.kind == "result" for part in parts) else role, parts)


def _parts(content: object, path: Path) -> Iterator[Part]:
    if isinstance(content, dict) and "parts" in content:
        content, path = content["parts"], (*path, "parts")
    for item, place in _items(content, path):
        yield _part(item, place) if isinstance(item, dict) else Part("other" if image_in(item) else "text", place, item)


def _part(block: dict[str, Any], path: Path) -> Part:
    kind = _label(block, "type")
    for role, keys in (("call", CALL_KEYS), ("result", RESULT_KEYS)):
        if (key := _first(block, keys)) and isinstance(block[key], dict):
            return _tool_part(role, block[key], (*path, key), _label(block, "id"))
    if image := _image(block, path, "image" in kind or "image" in block):
        return image
    if kind.endswith(("tool_result", "_call_output")):
        return _tool_part("result", block, path)
    if kind.endswith(("tool_use", "_call")):
        return _tool_part("call", block, path)
    if key := _first(block, (*THINKING_KEYS, "summary")):
        return Part("thinking", (*path, key), block[key])
    if key := _first(block, TEXT_KEYS):
        return Part("thinking" if block.get("thought") else "text", (*path, key), block[key])
    return Part("other", path, block)


def _tool_part(kind: str, block: dict[str, Any], path: Path, outer_id: str = "") -> Part:
    keys = ("arguments", "input", "args") if kind == "call" else ("content", "output", "response")
    # A hosted tool's call holds its result too, so it is shown whole.
    key = None if kind == "call" and block.get("output") else next((key for key in keys if key in block), None)
    place, value = ((*path, key), block[key]) if key else (path, block)
    identifier = _label(block, "call_id", "tool_use_id", "toolUseId", "id") or outer_id
    return Part(kind, place, value, _label(block, "name", *["type"] * (kind == "call")), identifier)


def _image(value: object, path: Path, said_to_be_one: bool) -> Part | None:
    while not image_in(value) and isinstance(value, dict) and (key := _first(value, IMAGE_KEYS)):
        value, path = value[key], (*path, key)
    if image_in(value):
        return Part("other", path, value)
    if said_to_be_one and isinstance(value, str) and value.startswith(("http:", "https:")):
        return Part("remote", path, value)
    return None
