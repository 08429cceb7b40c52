# cython: boundscheck=False, wraparound=False
"""Turn snapshots and wire bodies into scrubbed, content-addressed nodes. Only `scrub` is for more than one thread."""

from __future__ import annotations

import json

import cython
from cython.cimports.everycall.content.encode.walk import Walk
from cython.cimports.everycall.content.redact.fields import INERT, KEY_LIKE, LEVEL, Fields
from cython.cimports.everycall.content.redact.scan import Redactor
from cython.cimports.everycall.content.snapshot import Buffer, Snapshot

from everycall.content.capture.capturer import Capturer
from everycall.content.encode.pause import paused
from everycall.content.encode.reader import Irregular
from everycall.content.redact.entropy import is_random

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.settings import Settings

    Encoded = tuple[str, bytes | None]

# Working space beyond this is given back after a large value.
MAX_IDLE_BUFFER = cython.declare(cython.Py_ssize_t, 256 << 10)


@cython.final
@cython.cclass
class Encoder:
    """Each `encode` method returns the value's state and its cid, which is None if nothing was stored."""

    walk: Walk
    capturer: object
    enabled: cython.bint
    busy: cython.bint
    max_size: cython.Py_ssize_t

    def __init__(self, settings: Settings) -> None:
        self.walk = Walk(Redactor(Fields(settings)), settings.redact == "strict")
        self.capturer = Capturer(settings, lambda module: False)
        self.enabled = settings.capture_values
        self.max_size = settings.max_value_size

    def encode(self, snapshot: Snapshot) -> Encoded:
        if snapshot.absent is not None:
            return snapshot.absent, None
        return self.run(snapshot.data, snapshot.used, True, snapshot.incomplete)

    def encode_plain(self, data: object) -> Encoded:
        return self.encode(data if type(data) is Snapshot else self.capturer.value(data))

    def encode_json(self, body: bytes) -> Encoded:
        """A body that is not JSON is kept as text, or as bytes if it is not UTF-8."""
        if not self.enabled:
            return "not_captured", None
        if len(body) <= self.max_size:
            try:
                return self.run(body, len(body), False, False)
            except Irregular:
                pass
        return self.encode_plain(_parse(body))

    def scrub(self, text: str, field: str = "", is_name: bool = False) -> str:
        """Filter a label, URL or comment. `strict` withholds it unless it `is_name` or `field` is an inert one."""
        name: bytes = field.encode(errors="replace")
        flags: cython.int = self.walk.redactor.fields.classify(name, len(name))
        data: bytes = text.encode(errors="backslashreplace")
        is_secret = is_random(data) if flags & LEVEL == KEY_LIKE else flags & LEVEL
        if is_secret or (self.walk.strict and not flags & INERT and not is_name):
            return "[redacted]"
        # Its own, because the walk's may be in the middle of a text on another thread.
        redactor: Redactor = Redactor(self.walk.redactor.fields)
        if redactor.scan(data, len(data)):
            data = redactor.clean.data[: redactor.clean.used]
        return data.decode()

    def is_secret(self, field: str) -> bool:
        name: bytes = field.encode(errors="replace")
        return bool(self.walk.redactor.fields.classify(name, len(name)) & LEVEL)

    def is_inert(self, field: str) -> bool:
        name: bytes = field.encode(errors="replace")
        return bool(self.walk.redactor.fields.classify(name, len(name)) & INERT)

    def drain(self) -> list[tuple[bytes, bytes]]:
        """The (cid, node) pairs made since the last call, children before their parents."""
        fresh, self.walk.out.fresh = self.walk.out.fresh, []
        return fresh

    def forget(self) -> None:
        """Share nothing with earlier nodes: their generation has ended, or they could not be written."""
        self.walk.out.forget()
        self.walk.memo.forget()

    @cython.cfunc
    def run(
        self, source: cython.p_const_uchar, length: cython.Py_ssize_t, is_snapshot: cython.bint, incomplete: cython.bint
    ) -> tuple[object, object]:
        # A walk pauses while it holds pointers into its buffers.
        if self.busy:
            raise RuntimeError("An encoder takes one value at a time.")
        self.busy = True
        try:
            cid = self.walk.run(source, length, is_snapshot)
        finally:
            self.busy = False
            _shrink(self.walk.out)
            _shrink(self.walk.reader.unescaped)
            _shrink(self.walk.redactor.clean)
            self.walk.reader.converted = None
        return "truncated" if incomplete else "redacted" if self.walk.removed else "available", cid


@cython.cfunc
def _shrink(buffer: Buffer) -> cython.int:
    if buffer.capacity > MAX_IDLE_BUFFER:
        buffer.used = 0
        buffer.resize(MAX_IDLE_BUFFER)
    return 0


def _parse(body: bytes) -> object:
    # Unlike msgspec, `json` reads what Python's clients write: NaN, and lone surrogates.
    try:
        return json.loads(body, object_hook=paused)
    except (ValueError, RecursionError):
        pass
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body
