"""Small files that steer readers and writers. Each holds its document twice, to outlast a damaged byte."""

import msgspec

from everycall.evidence import frames


def encode(document: msgspec.Struct) -> bytes:
    payload = msgspec.msgpack.encode(document)
    return frames.assemble([(frames.DOCUMENT, payload), (frames.DOCUMENT, payload), (frames.END, b"")])


def decode[D: msgspec.Struct](data: bytes, shape: type[D]) -> D | None:
    """None if both copies are damaged."""
    for tag, payload in frames.Reader(data):
        if tag == frames.DOCUMENT:
            return msgspec.msgpack.decode(payload, type=shape)
    return None
