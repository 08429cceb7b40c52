"""Small files that steer readers and writers. One that cannot be rebuilt holds its document twice."""

import msgspec

from everycall.evidence import frames


def encode(document: msgspec.Struct, copies: int = 2) -> bytes:
    return frames.assemble([(frames.DOCUMENT, msgspec.msgpack.encode(document))] * copies + [(frames.END, b"")])


def decode[D: msgspec.Struct](data: bytes, shape: type[D]) -> D | None:
    """None if every copy is damaged."""
    for tag, payload in frames.Reader(data):
        if tag == frames.DOCUMENT:
            return msgspec.msgpack.decode(payload, type=shape)
    return None
