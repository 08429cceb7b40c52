# cython: binding=False
"""Hold the start of a request's or response's body, and open it up so that redaction sees its fields by name."""

from __future__ import annotations

import codecs
import json
import re
import zlib

import cython

from everycall.recorder.capture import NOT_CAPTURED
from everycall.recorder.capturing.classes import REDACTED
from everycall.recorder.redaction.entropy import is_secret_value
from everycall.recorder.redaction.names import PARAMETERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LONGEST_BODY = cython.declare(cython.Py_ssize_t, 256 << 10)
# For all open requests together.
MOST_HELD_BYTES = cython.declare(cython.Py_ssize_t, 16 << 20)
CUT_MARK = "[truncated]"
MOST_FIELDS = 1000
ESCAPES = re.compile("(?:%[0-9A-Fa-f]{2})+")

held_bytes = cython.declare(cython.Py_ssize_t, 0)


@cython.cclass
class Body:
    def __init__(self, source: object) -> None:
        """Streams wrap one another, so only the chunks of one `source` count."""
        self.data, self.is_cut, self.source = bytearray(), False, source

    def add(self, chunk: Any) -> None:
        global held_bytes
        if not self.is_cut:
            before = len(self.data)
            room = max(min(LONGEST_BODY - before, MOST_HELD_BYTES - held_bytes), 0)
            self.data += chunk[:room]
            self.is_cut = len(chunk) > room
            held_bytes += len(self.data) - before

    def release(self) -> None:
        global held_bytes
        held_bytes -= len(self.data)
        self.data.clear()
        self.is_cut = True

    def as_value(self, content_type: str = "") -> object:
        """JSON and forms by their fields, and other text as it is. Redaction could not look into other bytes."""
        data = bytes(self.data)
        try:
            if data.startswith(b"\x1f\x8b"):
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
                data = inflater.decompress(data, LONGEST_BODY)
                self.is_cut |= bool(inflater.unconsumed_tail)
            if content_type.lower().startswith("multipart/form-data"):
                return _parts(data, content_type)
            text = codecs.utf_8_decode(data, "strict", not self.is_cut)[0]
        except (zlib.error, UnicodeDecodeError):
            return NOT_CAPTURED
        if self.is_cut:  # half a credential no longer has a credential's shape
            text = text.rstrip("-_.+/=0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ") or text
            text += CUT_MARK
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return fields_of(text) if content_type.lower().startswith("application/x-www-form-urlencoded") else text


def fields_of(query: str) -> dict[str, object]:
    """A name that is given more than once has a list."""
    pairs = [pair.partition("=")[::2] for pair in query.split("&", MOST_FIELDS) if pair]
    if "%" in query or "+" in query:
        pairs = [(_unquote(name), _unquote(value)) for name, value in pairs]
    return _grouped(pairs)


def _unquote(text: str) -> str:
    """As `urllib.parse.unquote_plus`, whose import would add 2 ms to every program's start."""
    return ESCAPES.sub(
        lambda run: bytes.fromhex(run[0].replace("%", "")).decode(errors="replace"), text.replace("+", " ")
    )


def _grouped(pairs: list[Any]) -> dict[str, object]:
    groups: dict[str, list[object]] = {}
    for name, value in pairs:
        # Elsewhere a `key` or a `signature` is ordinary data, so the filter would keep it.
        level = PARAMETERS.get(name.lower())
        is_secret = level and type(value) is str and is_secret_value(level, value.encode(errors="replace"))
        groups.setdefault(name, []).append(REDACTED if is_secret else value)
    return {name: values[0] if len(values) == 1 else values for name, values in groups.items()}


def _parts(data: bytes, content_type: str) -> object:
    from email import message_from_bytes

    message = message_from_bytes(b"Content-Type: %b\r\n\r\n%b" % (content_type.encode("latin-1", "replace"), data))
    pairs: list[tuple[str, object]] = []
    for part in message.walk():
        if isinstance(content := part.get_payload(decode=True), bytes):
            name, filename = part.get_param("name", None, "content-disposition"), part.get_filename()
            if name is not None:
                value = (
                    content.decode(errors="replace") if filename is None else {"filename": filename, "content": content}
                )
                pairs.append((str(name), value))
    return _grouped(pairs) or NOT_CAPTURED
