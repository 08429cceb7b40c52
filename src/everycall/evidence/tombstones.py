"""What an erasure tells readers and writers: a tombstone while it is under way, and a record for good."""

import _blake2  # hashlib would load OpenSSL
import sys
from array import array
from collections.abc import Container, Iterator, Mapping

import msgspec

from everycall.evidence import frames, layout
from everycall.evidence.columns import Columns
from everycall.evidence.facts import Fact, Run
from everycall.evidence.frames import StoreError
from everycall.evidence.tape import WORDS_PER_RECORD, Tape

DIGEST_BYTES = 8
# A tenant or subject is not among these, because a later erasure finds a run by them.
PERSONAL_TAGS = ("request_id", "conversation_id")


class Copies(msgspec.Struct):
    """What a run that stays has of erased runs: values, and the tags and labels that it inherited."""

    cids: set[bytes] = set()
    tags: set[str] = set()

    def include(self, other: "Copies") -> bool:
        """Whether that added anything."""
        is_new = not (other.cids <= self.cids and other.tags <= self.tags)
        self.cids |= other.cids
        self.tags |= other.tags
        return is_new


class Tombstone(msgspec.Struct):
    erasure_id: str
    requested_at: int
    by: str  # tenant, subject or condition
    tags: list[bytes]  # the digests of the tenant or subject, in each form that it may be stored in
    run_ids: list[str]
    untagged_runs: int
    selected_at: int
    signal: int = 0  # what a process must have heeded; 0 until it is sent
    packs_marked: bool = False
    copies: dict[str, Copies] = {}  # by run


class Erasure(msgspec.Struct):
    """A finished erasure. The digests of its runs are what lets later feedback for them be refused."""

    erasure_id: str
    requested_at: int
    completed_at: int
    by: str
    runs: int
    untagged_runs: int
    export_times: list[int]
    run_digests: bytes
    related_runs: int = 0  # those that were cleared of copies


def digest(text: str) -> bytes:
    return _blake2.blake2b(text.encode(errors="surrogatepass"), digest_size=DIGEST_BYTES).digest()


def pending(directory: str, *, strict: bool = True) -> list[Tombstone]:
    """A writer is not `strict`: it goes on recording past a tombstone that cannot be read."""
    return sorted(_read(directory, "tombstone", Tombstone, strict), key=lambda tombstone: tombstone.requested_at)


def finished(directory: str) -> list[Erasure]:
    return sorted(_read(directory, "erasure", Erasure, False), key=lambda erasure: erasure.requested_at)


def denied_runs(directory: str, *, strict: bool = True) -> frozenset[str]:
    """The runs of every erasure that is under way."""
    return frozenset(run_id for tombstone in pending(directory, strict=strict) for run_id in tombstone.run_ids)


def erased_among(directory: str, run_ids: set[str]) -> set[str]:
    """Those of `run_ids` that were ever erased."""
    # Tombstones go first, because a record is written before its tombstone is removed.
    erased = run_ids & denied_runs(directory, strict=False)
    if digests := b"".join(erasure.run_digests for erasure in finished(directory)):
        asked = {int.from_bytes(digest(run_id), sys.byteorder): run_id for run_id in run_ids}
        erased.update(asked[number] for number in filter(asked.__contains__, memoryview(digests).cast("Q")))
    return erased


def without_copies[F: Fact](fact: F, copies: Mapping[str, Copies]) -> F:
    """The same object if it has none."""
    if (own := copies.get(getattr(fact, "run_id", ""))) is None:
        return fact
    changes: dict[str, object] = {}
    for role in fact.VALUES:
        if getattr(fact, f"{role}_cid") in own.cids:
            changes |= {f"{role}_cid": None, f"{role}_state": "redacted"}
    if isinstance(fact, Run):
        changes |= {name: None for name in PERSONAL_TAGS if name in own.tags and getattr(fact, name) is not None}
        if fact.labels and not own.tags.isdisjoint(fact.labels):
            changes["labels"] = {name: text for name, text in fact.labels.items() if name not in own.tags} or None
    return msgspec.structs.replace(fact, **changes) if changes else fact


def remove_copies(facts: Columns, copies: Mapping[str, Copies]) -> bool:
    """Change whole facts in place, and say whether any had a copy."""
    changed = False
    for table, fields in facts.items():
        for row, run_id in enumerate(fields["run_id"] if copies and table.VALUES else ()):
            if run_id in copies:
                fact = table(*(cells[row] for cells in fields.values()))
                if (cleared := without_copies(fact, copies)) is not fact:
                    changed = True
                    for name, cells in fields.items():
                        cells[row] = getattr(cleared, name)
    return changed


def without_runs(tape: Tape, run_ids: Container[str]) -> Tape:
    """The tape less every event, and the id, of these runs."""
    kept = [place for place, run_id in enumerate(tape.run_ids) if run_id not in run_ids]
    if len(kept) == len(tape.run_ids):
        return tape
    places = {old: new for new, old in enumerate(kept)}
    words, records = iter(array("q", tape.records)), array("q")
    time_step = call_step = 0
    for time, length, call, node, thread, kind in zip(*[words] * WORDS_PER_RECORD, strict=True):
        time_step += time
        call_step += call
        if (place := places.get(kind >> 32)) is not None:
            records.extend((time_step, length, call_step, node, thread, place << 32 | kind & 0xFFFFFFFF))
            time_step = call_step = 0
    return Tape([tape.run_ids[place] for place in kept], records.tobytes())


def _read[D: msgspec.Struct](directory: str, kind: str, shape: type[D], strict: bool) -> Iterator[D]:
    for name in layout.names(directory, layout.ERASURES):
        if layout.kind(name) == kind:
            try:
                document = frames.decode_document(layout.read(layout.path(directory, name)), shape)
            except FileNotFoundError:
                continue
            if document is not None:
                yield document
            elif strict:
                raise StoreError(
                    f"{layout.path(directory, name)} is damaged, so the runs that were being erased cannot be hidden. "
                    "Delete that file and run the same `everycall erase` again."
                )
