"""What an accepted file holds, checked against the facts' declarations, since any client may have made it."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import msgspec
import zstandard

from everycall.evidence import columns, frames, sealed, tape
from everycall.evidence.columns import Columns
from everycall.evidence.facts import DICTIONARY, Fact
from everycall.evidence.values import CID_SIZE
from everycall.hosted.intake import problem_in
from everycall.hosted.objects import Key, Objects, Unreadable

MOST_ROWS = 2_000_000
_MALFORMED = (msgspec.DecodeError, zstandard.ZstdError, ValueError, TypeError, IndexError)
_decode_counts = msgspec.msgpack.Decoder(list[tuple[int, int, msgspec.Raw]]).decode


class Contents(NamedTuple):
    header: sealed.Header
    settled: Columns
    checkpoint: Columns | None  # None from a process's last segment
    nodes: dict[bytes, bytes]
    tape: tape.Tape | None


def read(objects: Objects, file: Any) -> Contents:
    """`file` is a row of `files`. Raises Unreadable."""
    data = objects.get(Key.of(file))
    if problem := problem_in(data):
        raise Unreadable(problem)
    reader = frames.Reader(data)
    header = sealed.read_header(reader)
    assert header is not None
    try:
        if file.kind == "dump":
            return Contents(header, {}, None, {}, sealed.read_dump(reader))
        if file.kind == "pack":
            blocks = [sealed.read_block(reader, offset) or {} for _, offset in sealed.pack_index(reader)]
            nodes = msgspec.convert({cid: node for block in blocks for cid, node in block.items()}, dict[bytes, bytes])
            return Contents(header, {}, None, nodes, None)
        settled, still_open = (_facts(sealed.read_batches(reader, tag)) for tag in (frames.FACTS, frames.CHECKPOINT))
    except _MALFORMED as error:
        raise Unreadable(f"it is malformed ({type(error).__name__})") from None
    if any((table in DICTIONARY) != (file.kind == "dictionary") for table in (*settled, *still_open)):
        raise Unreadable(f"it holds facts that do not belong in a {file.kind}")
    return Contents(header, settled, still_open or None, {}, None)


def pack_checkpoint(facts: Columns | None) -> bytes | None:
    return None if facts is None else zstandard.compress(columns.encode_columns(facts), 1)


def unpack_checkpoint(data: bytes) -> bytes:
    """A batch of facts."""
    return zstandard.decompress(data)


def _facts(given: Iterable[memoryview]) -> Columns:
    batches = list(given)
    # A column of one value stands for any number of rows, so a file's size says nothing of theirs.
    if sum(abs(count) for batch in batches for _, count, _ in _decode_counts(batch)) > MOST_ROWS:
        raise Unreadable(f"it holds more than {MOST_ROWS:,} facts")
    facts = columns.decode(batches)
    for table, fields in facts.items():
        for name, cells in fields.items():
            msgspec.convert(cells, _column_type(table, name), builtin_types=[bytes])
            wrong_cid = name.endswith("_cid") and {len(cid) for cid in cells if cid is not None} - {CID_SIZE}
            if wrong_cid or len(cells) != columns.size(fields):
                raise ValueError(name)
    return facts


@cache
def _column_type(table: type[Fact], name: str) -> Any:
    return list[table.__annotations__[name]]  # type: ignore[name-defined]
