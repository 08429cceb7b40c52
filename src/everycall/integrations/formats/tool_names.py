"""Learn which tools a reply asks for as its bytes pass, before the program can call them."""

from collections.abc import Mapping
from typing import Any

from everycall.integrations.formats.exchange import decode
from everycall.integrations.formats.framing import Frames, decompressor

CALL_TYPES = ("tool_use", "function_call", "custom_tool_call")
CALL_KEYS = ("function", "custom", "function_call", "functionCall", "toolUse")
# The keys on the way to a call in any format. They keep the search out of arguments and of echoed tool schemas.
PATH_KEYS = (
    *("choices", "candidates", "output", "response", "item", "message", "delta", "content", "parts", "tool_calls"),
    *("content_block", "contentBlockStart", "start"),
)


class ToolNameScan:
    """Only texts that hold a name are parsed. A name may be returned more than once."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._frames: Frames | None = Frames(headers)
        try:
            self._decompress = decompressor(headers)
        except (ImportError, LookupError):
            self._frames = None

    def feed(self, piece: bytes) -> list[str]:
        if (frames := self._frames) is None:
            return []
        try:
            piece = self._decompress(piece)
            if b'"name"' not in piece and frames.are_whole_events(piece):
                return []
            texts = frames.feed(piece)
        except Exception:  # each decompressor has its own; read_reply() reports the fault
            self._frames = None
            return []
        # A plain JSON body has no frames, and can be whole only where a piece ends like one.
        if frames.kind in ("object", "array") and piece[-8:].rstrip().endswith((b"}", b"]")):
            texts = [bytes(frames.pending)]
        names: list[str] = []
        for text in texts:
            if b'"name"' in text:
                try:
                    _collect(decode(text), names)
                except (ValueError, RecursionError):
                    continue
        return names


def _collect(value: Any, names: list[str]) -> None:
    if type(value) is list:
        for item in value:
            _collect(item, names)
    elif type(value) is dict:
        for key, inner in value.items():
            call = inner if key in CALL_KEYS else value if key == "type" and inner in CALL_TYPES else None
            if type(call) is dict and (name := call.get("name")) and type(name) is str:
                names.append(name)
            elif key in PATH_KEYS:
                _collect(inner, names)
