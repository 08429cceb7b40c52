"""All that an attempt needs in order to read its bytes."""

import re
from collections.abc import Mapping
from functools import lru_cache

from everycall.formats import reading
from everycall.formats.endpoints import Endpoint
from everycall.formats.exchange import Reply
from everycall.formats.framing import decompressor
from everycall.formats.reading import read_request
from everycall.formats.tool_names import ToolNameScan

__all__ = ["ToolNameScan", "client_library", "first_piece_with_content", "read_reply", "read_request"]

PRODUCT = re.compile(r"(?:Async)?([A-Za-z][\w.-]{0,40})/(?:Python )?(\d[\w.]{0,20})")
# Text, reasoning or a tool's arguments in any format, but not the events that open a stream.
CONTENT = re.compile(
    rb'"(?:content|text|delta|response|refusal|thinking|reasoning|reasoning_content|arguments|partial_json|input|bytes)"'
    rb':\s*"[^"]|"(?:functionCall|tool_calls)":\s*[\[{]'
)


def read_reply(endpoint: Endpoint, status: int | None, headers: Mapping[str, str], body: bytes, whole: bool) -> Reply:
    return Reply() if status is None else reading.read_reply(endpoint, status, headers, body, whole)


@lru_cache(64)
def client_library(user_agent: str | bytes | None) -> str | None:
    """The first product's name and version. No more of a header is kept."""
    found = PRODUCT.match(user_agent.decode("latin-1") if isinstance(user_agent, bytes) else user_agent or "")
    return found and f"{found[1].lower()} {found[2]}"


def first_piece_with_content(headers: Mapping[str, str], pieces: list[bytes]) -> int | None:
    scan = b""
    decompress = None
    for position, piece in enumerate(pieces):
        try:
            decompress = decompress or decompressor(headers)
            scan = scan[-64:] + decompress(piece)
        except Exception:  # each decompressor has its own; read_reply() reports the fault
            return None
        if CONTENT.search(scan):
            return position
    return None
