"""Zstandard, from the standard library or its backport. The `zstandard` package would treble the recorder's size."""

import sys
from collections.abc import Buffer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Far above anything the recorder writes: it only stops a crafted file from exhausting the reader.
MAX_BLOCK_BYTES = 1 << 30

compress = zstd.compress


def stated_size(block: Buffer) -> int:
    try:
        size = zstd.get_frame_info(block).decompressed_size
    except zstd.ZstdError as error:
        raise ValueError(error) from None
    if size is None:
        raise ValueError("the block does not state its size")
    return size


def decompress(block: Buffer) -> bytes:
    if (size := stated_size(block)) > MAX_BLOCK_BYTES:
        raise ValueError("the block is too large")
    frame = zstd.ZstdDecompressor()
    try:
        data = frame.decompress(block, size + 1)
    except zstd.ZstdError as error:
        raise ValueError(error) from None
    if not frame.eof or len(data) != size:
        raise ValueError("the block is not of the size that it states")
    return data


class Stream:
    """Any number of frames, in pieces of any size."""

    def __init__(self) -> None:
        self._frame = zstd.ZstdDecompressor()

    def decompress(self, piece: bytes) -> bytes:
        parts = []
        while piece:
            parts.append(self._frame.decompress(piece))
            piece = self._frame.unused_data
            if self._frame.eof:
                self._frame = zstd.ZstdDecompressor()
        return b"".join(parts)
