"""Rewriting segments so that they hold what an edit keeps. It serves merging, retention and erasure."""

from collections.abc import Callable, Container, Iterable

import msgspec

from everycall.evidence import columns, sealed
from everycall.evidence.columns import Columns
from everycall.evidence.facts import NO_REVISION, TABLES, Fact, Feedback, Run
from everycall.evidence.journal import damage_issue
from everycall.store import inventory
from everycall.store.inventory import Item
from everycall.store.maintenance import Maintenance, new_name

# An edit changes facts, and the header that they will get, in place. It says whether it changed any fact.
type Edit = Callable[[Columns, sealed.Header], bool]

_COMMIT_BYTES = 2 << 20
_COMMIT_FILES = 64


def read(
    work: Maintenance,
    items: Iterable[Item],
    tables: Container[type[Fact]] = TABLES,
    fields: Container[str] | None = None,
) -> Columns:
    found: Columns = {}
    for item in items:
        work.check_time()
        with work.files.reader(item.name) as reader:
            columns.extend(found, columns.decode(sealed.read_batches(reader), tables, fields, reader.problems).items())
    return found


def compact(
    work: Maintenance, segments: list[Item], edit: Edit, *, despite_damage: bool = False, **done: object
) -> None:
    """Put each segment through `edit`, and note the work as `done` in the inventory.

    With `despite_damage`, a damaged segment is rewritten even if the part that can be read needs no change.
    """
    packs = work.inventory.of_kind("pack")
    for batch in inventory.batches(segments, _COMMIT_BYTES, _COMMIT_FILES):
        replaced: list[Item] = []
        uncollected: set[str] = set()
        for segment in batch:
            facts, header = read(work, [segment]), inventory.joint_header([segment])
            if edit(facts, header) or (despite_damage and segment.name in work.files.damaged):
                stage(work, [segment], facts, header, **done)
                replaced.append(segment)
                uncollected.update(pack.name for pack in _packs_freed_by(segment, packs))
        work.commit(replaced, uncollected=uncollected)
        for segment in batch:
            for name, value in done.items():
                setattr(segment, name, value)
        work.pause_if_due()


def stage(work: Maintenance, sources: list[Item], facts: Columns, header: sealed.Header, **done: object) -> None:
    """Stage the segment that replaces `sources`, unless nothing is left of them."""
    batches = [columns.encode_columns(facts)] if facts else []
    for source in sources:
        if source.name in work.files.damaged:
            batches.append(columns.encode_facts(damage_issue(source.header.sessions, "segment")))
    if batches:
        header.holds_feedback = Feedback in facts
        revisions = {revision for fields in facts.values() for revision in set(fields.get("revision_id", ()))}
        header.revisions = sorted(revisions) or [NO_REVISION]
        header.continued_runs = sorted(set(header.continued_runs).intersection(facts.get(Run, {}).get("run_id", ())))
        item = successor(sources, "segment", header)
        work.stage(msgspec.structs.replace(item, **done), sealed.encode_segment(header, batches))


def successor(sources: list[Item], kind: str, header: sealed.Header) -> Item:
    """The item that replaces `sources`, with the work that was done on all of them."""
    item = Item(new_name(kind), 0, header, shed=min(source.shed for source in sources))
    if len({source.policy for source in sources}) == 1:
        item.policy, item.reviewed_at = sources[0].policy, min(source.reviewed_at for source in sources)
    return item


def _packs_freed_by(segment: Item, packs: list[Item]) -> list[Item]:
    # A node that a segment shares with a newer one sits in a newer pack, which has its turn when that one changes.
    return [
        pack for pack in inventory.related(packs, segment.header) if pack.header.oldest_at <= segment.header.last_at
    ]
