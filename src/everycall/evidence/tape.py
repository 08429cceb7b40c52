"""The content of a tape dump, and its expansion into events."""

from array import array
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import msgspec

EVENTS = ("call_start", "call_end", "spawn", "suspend", "resume", "thread_end", "model_request")
STATUSES = (None, "succeeded", "failed", "cancelled", "exited", "await", "yield")
WORDS_PER_RECORD = 6


class Tape(msgspec.Struct, array_like=True):
    """Records of six little-endian 64-bit words, in the order that they were made.

    The words are: the time since the previous record (since the Unix epoch for the first); for a `call_end`,
    the time since its start, else -1; the call number less the previous record's; the node id; the thread
    number; and `index into run_ids << 32 | status << 8 | event`. One record stands for both ends of a call,
    which halves the cost of taping it. Only a call that was still open has a `call_start` record of its own.
    """

    run_ids: list[str]
    records: bytes


class Event(NamedTuple):
    at: int
    call: int
    node_id: int
    thread: int
    run_id: str
    event: str
    status: str | None


def decode_tape(data: bytes) -> Tape:
    """Raises ValueError unless every record can be expanded."""
    tape = msgspec.msgpack.decode(data, type=Tape)
    words = array("q", tape.records)
    if len(words) % WORDS_PER_RECORD or not all(
        0 <= kind >> 32 < len(tape.run_ids) and kind & 255 < len(EVENTS) and kind >> 8 & 255 < len(STATUSES)
        for kind in set(words[5::WORDS_PER_RECORD])
    ):
        raise ValueError("a record is malformed")
    return tape


def joined(pieces: Iterable[Tape]) -> Tape:
    """One tape from several that follow each other."""
    places: dict[str, int] = {}
    whole = array("q")
    at = call = 0
    for piece in pieces:
        words = array("q", piece.records)
        if not words:
            continue
        moved = [places.setdefault(run_id, len(places)) << 32 for run_id in piece.run_ids]
        words[5::WORDS_PER_RECORD] = array(
            "q", [moved[kind >> 32] | kind & 0xFFFF_FFFF for kind in words[5::WORDS_PER_RECORD]]
        )
        words[0], at = words[0] - at, sum(words[::WORDS_PER_RECORD])
        words[2], call = words[2] - call, sum(words[2::WORDS_PER_RECORD])
        whole += words
    return Tape(list(places), whole.tobytes())


def events(tape: Tape) -> list[Event]:
    """Every event of the tape, oldest first."""
    words = array("q", tape.records)
    steps, lengths, call_steps, nodes, threads, kinds = (words[n::WORDS_PER_RECORD] for n in range(WORDS_PER_RECORD))
    starts, others = [], []
    for at, length, call, node, thread, kind in zip(
        accumulate(steps), lengths, accumulate(call_steps), nodes, threads, kinds, strict=True
    ):
        run_id = tape.run_ids[kind >> 32]
        if length >= 0:
            starts.append(Event(at - length, call, node, thread, run_id, "call_start", None))
        others.append(Event(at, call, node, thread, run_id, EVENTS[kind & 255], STATUSES[kind >> 8 & 255]))
    starts.sort()
    return sorted(starts + others, key=lambda event: event.at)
