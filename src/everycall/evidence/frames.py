"""The container of every file in a store: a preamble that names the format, then checksummed frames."""

import io
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from everycall.errors import EverycallError
from everycall.evidence import frames

if TYPE_CHECKING:
    from mmap import mmap


FORMAT = 1

# Frame tags.
HEADER, ENTRY, FACTS, CHECKPOINT, PREFIXES, NODES, DOCUMENT, END = range(8)

# What parsing raises for a payload that passes its checksum but is not what its tag says.
MALFORMED = (msgspec.MsgspecError, ValueError, RecursionError)

_MAGIC = b"ecal"
_MARK = b"\xec\xf7"
_PREAMBLE = struct.Struct("<4sHI")  # magic, format, checksum of both
_HEAD = struct.Struct("<2sBIII")  # mark, tag, payload length, payload checksum, checksum of these and of the offset
# zlib gives up the GIL above this size, and a busy program then keeps the writer waiting.
_CHECKSUM_STEP = 5 * 1024

PREAMBLE = _PREAMBLE.pack(_MAGIC, FORMAT, zlib.crc32(_MAGIC + FORMAT.to_bytes(2, "little")))


class StoreError(EverycallError):
    """The store is absent, unreadable or of a newer format."""

    exit_code = 5


def frame(tag: int, payload: bytes, offset: int) -> bytes:
    """A frame that is valid only at `offset`, so that a store file recorded as a value cannot pass for frames."""
    head = _HEAD.pack(_MARK, tag, len(payload), _checksum(memoryview(payload)), 0)[:-4]
    return b"".join((head, zlib.crc32(head, offset).to_bytes(4, "little"), payload))


def assemble(frames: Iterable[tuple[int, bytes]]) -> bytes:
    """A whole file from tags and payloads, which is in memory only once if they are made as they are asked for."""
    file = io.BytesIO()
    file.write(PREAMBLE)
    for tag, payload in frames:
        file.write(frame(tag, payload, file.tell()))
    return file.getvalue()


class Reader:
    """Walks a file's frames, stepping over damage and describing it in `problems`.

    `data` is bytes or a memory map. A file that is still `growing` may end in part of a frame; any other ends in END.
    A payload that passes its checksum but is malformed raises one of `MALFORMED`, or is damage to a `tolerant` reader.
    """

    def __init__(self, data: "bytes | mmap", *, growing: bool = False, tolerant: bool = False) -> None:
        self.problems: list[str] = []
        self._data = data
        self._view = memoryview(data)
        self._growing = growing
        self._tolerant = tolerant
        self.size = len(self._view)
        preamble = bytes(self._view[: _PREAMBLE.size])
        if preamble != PREAMBLE:
            _refuse_newer(preamble)
            if not (growing and PREAMBLE.startswith(preamble)):
                self.problems.append("its preamble is damaged")

    def __iter__(self) -> Iterator[tuple[int, memoryview]]:
        """The tag and payload of every intact frame."""
        for tag, offset, _ in self.walk():
            if (payload := self.payload(offset)) is not None:
                yield tag, payload

    def parsed[T](self, wanted: int, parse: Callable[[memoryview], T]) -> Iterator[T]:
        """What `parse` makes of each intact frame with this tag."""
        for tag, payload in self:
            if tag == wanted and (found := self.parse(payload, parse)) is not None:
                yield found

    def parse[P, T](self, payload: P | None, parse: Callable[[P], T]) -> T | None:
        """None if the payload is damaged or malformed."""
        try:
            return None if payload is None else parse(payload)
        except MALFORMED:
            if not self._tolerant:
                raise
            self.problems.append("one of its frames is malformed")
            return None

    def walk(self) -> Iterator[tuple[int, int, int]]:
        """The tag, start and end of every frame, without touching payloads."""
        view, offset, tag = self._view, _PREAMBLE.size, None
        while offset + _HEAD.size <= len(view):
            if not self._starts_frame(offset):
                if self._growing and not any(view[offset:]):
                    return  # A power cut leaves zeros where the last write should be.
                self.problems.append(f"the frame at byte {offset} is damaged")
                offset = self._next_frame(offset)
                continue
            _, found, length, _, _ = _HEAD.unpack_from(view, offset)
            end = offset + _HEAD.size + length
            if end > len(view):
                break
            tag = found
            yield tag, offset, end
            offset = end
        if not self._growing and (tag != END or offset != len(view)) and not self.problems:
            self.problems.append("it is cut short" if tag != END else "it has bytes after its end")

    def payload(self, offset: int) -> memoryview | None:
        """The payload of the frame that `walk` found at `offset`, or None if it is damaged."""
        if offset + _HEAD.size > len(self._view):
            return None
        _, _, length, expected, _ = _HEAD.unpack_from(self._view, offset)
        payload = self._view[offset + _HEAD.size : offset + _HEAD.size + length]
        if _checksum(payload) == expected:
            return payload
        self.problems.append(f"the frame at byte {offset} fails its checksum")
        return None

    def _starts_frame(self, offset: int) -> bool:
        head = self._view[offset : offset + _HEAD.size]
        return len(head) == _HEAD.size and zlib.crc32(head[:-4], offset) == int.from_bytes(head[-4:], "little")

    def _next_frame(self, offset: int) -> int:
        while (offset := self._data.find(_MARK, offset + 1)) >= 0:
            if self._starts_frame(offset):
                return offset
        return len(self._view)


def _checksum(payload: memoryview) -> int:
    value = 0
    for start in range(0, len(payload), _CHECKSUM_STEP):
        value = zlib.crc32(payload[start : start + _CHECKSUM_STEP], value)
    return value


def _refuse_newer(preamble: bytes) -> None:
    if len(preamble) == _PREAMBLE.size:
        magic, found, expected = _PREAMBLE.unpack(preamble)
        if magic == _MAGIC and found > FORMAT and zlib.crc32(preamble[:-4]) == expected:
            raise StoreError(
                f"The store holds files of format {found}, but this everycall reads up to format {FORMAT}. "
                "Upgrade everycall to use it."
            )


def encode_document(document: msgspec.Struct, copies: int = 2) -> bytes:
    """A small file that steers readers and writers. One that cannot be rebuilt holds its document twice."""
    return frames.assemble([(frames.DOCUMENT, msgspec.msgpack.encode(document))] * copies + [(frames.END, b"")])


def decode_document[D: msgspec.Struct](data: bytes, shape: type[D]) -> D | None:
    """None if every copy is damaged."""
    reader = frames.Reader(data, tolerant=True)
    return next(reader.parsed(frames.DOCUMENT, msgspec.msgpack.Decoder(shape).decode), None)
