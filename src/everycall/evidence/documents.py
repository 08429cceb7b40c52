"""Small files that steer readers and writers. One that cannot be rebuilt holds its document twice."""

import msgspec

from everycall.evidence import frames


def encode(document: msgspec.Struct, copies: int = 2) -> bytes:
    return frames.assemble([(frames.DOCUMENT, msgspec.msgpack.encode(document))] * copies + [(frames.END, b"")])


def decode[D: msgspec.Struct](data: bytes, shape: type[D]) -> D | None:
    """None if every copy is damaged."""
    reader = frames.Reader(data, tolerant=True)
    return next(reader.parsed(frames.DOCUMENT, msgspec.msgpack.Decoder(shape).decode), None)
