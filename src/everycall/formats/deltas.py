# cython: binding=False
"""Fold a stream's deltas into one document."""

from collections.abc import Container
from typing import Any

from everycall.formats.exchange import Json


class Pieces(list[str]):
    """Text that is still growing. Joining it once keeps a long stream linear."""


def merge(target: dict[str, Any], delta: dict[str, Any], growing: Container[str] = ()) -> None:
    """Text and lists under the `growing` keys are appended. Other values replace, so running totals are not summed."""
    for key, value in delta.items():
        old = target.get(key)
        if value is None:
            target[key] = old
        elif type(value) is dict:
            merge(old if type(old) is dict else _put(target, key, {}), value, growing)
        elif key not in growing:
            target[key] = value if value != "" or old is None else old
        elif type(old) is Pieces and type(value) is str:
            old.append(value)
        elif type(value) is list or (type(old) is list and old):
            _add_blocks(old if type(old) is list else _put(target, key, _as_blocks(old)), _as_blocks(value))
        else:
            append_text(target, key, value)


def _as_blocks(content: Any) -> list[Any]:
    """Content may be a list of blocks in one delta and text in the next, as when Mistral's models stop thinking."""
    if type(content) is list:
        return content
    text = joined(content)
    return [{"type": "text", "text": text}] if text else []


def _add_blocks(blocks: list[Any], more: list[Any]) -> None:
    for block in more:
        last = blocks[-1] if blocks and type(blocks[-1]) is dict else {}
        kind = block.get("type") if type(block) is dict else None
        if kind in ("text", "thinking") and kind == last.get("type") and kind in block:
            merge(last, block, (kind,))
        else:
            blocks.append(block)


def append_text(target: dict[str, Any], key: str, text: str) -> None:
    old = target.get(key)
    (old if type(old) is Pieces else _put(target, key, Pieces([old or ""]))).append(text)


def joined(value: Any) -> Any:
    """The finished value, with its growing text joined."""
    if type(value) is Pieces:
        return "".join(value)
    if type(value) is dict:
        return {key: joined(inner) for key, inner in value.items()}
    return [joined(item) for item in value] if type(value) is list else value


def _put(target: Json, key: str, value: Any) -> Any:
    target[key] = value
    return value
