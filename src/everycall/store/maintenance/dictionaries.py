"""Keeping the dictionary to what the store's runs need, in few files."""

from collections import defaultdict

import msgspec

from everycall.evidence import columns, sealed
from everycall.evidence.columns import Columns
from everycall.evidence.facts import DICTIONARY, TABLES, CallSite, Fact, Function, Path, Revision
from everycall.store.maintenance import inventory, rewrite
from everycall.store.maintenance.inventory import Item
from everycall.store.maintenance.transactions import Maintenance, new_name

FILES_TO_MERGE = 8
_PRUNED_AT_ONCE = 4 << 20
_QUICK_TO_SCAN = 16 << 20
_OF_RUNS = [table for table in TABLES if table not in DICTIONARY]
_NODE_FIELDS = ("node_id", "throw_node_id", "trigger_node_id")
_REFERENCES: dict[type[Fact], str] = {Path: "parent_node_id", Function: "function_id", CallSite: "call_site_id"}


def merge(work: Maintenance, max_store_size: int, at_least: int) -> None:
    _drop_unused_revisions(work)
    most_bytes = max_store_size // 32
    for revision, items in _by_revision(work).items():
        small = [item for item in items if not item.damaged and item.size < most_bytes // 3]
        for group in inventory.batches(small, most_bytes, len(small)) if len(small) >= at_least else ():
            if len(group) > 1:
                _replace(work, revision, group, _read(work, group))
                work.pause_if_due()


def prune(work: Maintenance, max_store_size: int) -> bool:
    """Drop the entries that no run needs and no live process may refer to, and say whether there were any."""
    pruned, worth_a_scan = _drop_unused_revisions(work), min(max_store_size // 32, _PRUNED_AT_ONCE)
    for revision, items in _by_revision(work).items():
        due = [item for item in items if not item.damaged and not _is_relied_on(work, revision, item)]
        if sum(item.size for item in due) < worth_a_scan:
            continue
        segments = [each for each in work.inventory.of_kind("segment") if _may_be_of(revision, each.header.revisions)]
        if sum(segment.size for segment in segments) > _QUICK_TO_SCAN:
            # A file waits until its first users have gone, and after each turn until an eighth of the rest have.
            due = [item for item in due if max(item.header.oldest_at, item.reviewed_at) < segments[0].header.last_at]
        if sum(item.size for item in due) >= worth_a_scan:
            for group in inventory.batches(due, _PRUNED_AT_ONCE):
                pruned |= _prune(work, revision, group, segments)
                work.pause_if_due()
    return pruned


def _prune(work: Maintenance, revision: str, group: list[Item], segments: list[Item]) -> bool:
    facts = _read(work, group)
    unused = {table: set(facts.get(table, {}).get(table.KEY[-1], ())) for table in _REFERENCES}

    unused[Path] = _unused_nodes(work, inventory.Scan([item.name for item in group], unused[Path]), segments)

    def note_references(paths: Columns) -> None:
        for table, name in _REFERENCES.items():
            unused[table].difference_update(paths.get(Path, {}).get(name, ()))

    size = sum(map(columns.size, facts.values()))
    for table in _REFERENCES:
        if table in facts:
            columns.keep_rows(facts, table, [key not in unused[table] for key in facts[table][table.KEY[-1]]])
        if table is Path:  # Every path above one that a run took is in that run too.
            note_references(facts)
            for other in _by_revision(work)[revision]:
                if other not in group:
                    note_references(rewrite.read(work, [other], [Path], _REFERENCES.values()))
    reviewed_at = segments[len(segments) // 8].header.last_at if segments else 0
    for item in group:
        item.reviewed_at = reviewed_at
    return size != sum(map(columns.size, facts.values())) and _replace(work, revision, group, facts)


def _unused_nodes(work: Maintenance, scan: inventory.Scan, segments: list[Item]) -> set[int]:
    """A segment never changes, so what earlier turns read of them stands."""
    may_pause = sum(segment.size for segment in segments) > _QUICK_TO_SCAN
    if work.inventory.scan and work.inventory.scan.files == scan.files:
        scan = work.inventory.scan
    work.inventory.scan = scan
    unread = [segment for segment in segments if segment.name not in scan.segments_read]
    for place, found in enumerate(rewrite.read_each(work, unread, _OF_RUNS, _NODE_FIELDS)):
        scan.unused_nodes.difference_update(*(cells for fields in found.values() for cells in fields.values()))
        if may_pause and place < len(unread) - 1:
            scan.segments_read.add(unread[place].name)
            work.pause_if_due()
    work.inventory.scan = None
    return scan.unused_nodes


def _may_be_of(revision: str, revisions: list[str]) -> bool:
    """An empty name, or none, is that of a file whose revision is unknown."""
    return revision in revisions or not all(revisions or [""])


def _is_relied_on(work: Maintenance, revision: str, item: Item) -> bool:
    return any(
        item.header.oldest_at <= live.start.dictionary_read_at
        or (live.session in item.header.sessions and item.header.last_at >= live.start.dictionary_since)
        for live in work.journals
        if _may_be_of(revision, [live.start.revision_id])
    )


def _by_revision(work: Maintenance) -> dict[str, list[Item]]:
    by_revision = defaultdict(list)
    for item in work.inventory.of_kind("dictionary"):
        if item.name in work.accounted_for:
            by_revision[item.name.partition(".")[0]].append(item)
    return by_revision


def _drop_unused_revisions(work: Maintenance) -> bool:
    segments = work.inventory.of_kind("segment")
    needed = {revision for segment in segments for revision in segment.header.revisions or [""]}
    needed.update(journal.start.revision_id for journal in work.journals)
    unused = [
        item
        for revision, items in _by_revision(work).items()
        if needed.isdisjoint(["", revision, *(name for item in items for name in item.header.revisions)])
        for item in items
    ]
    for item in unused:
        work.discard(item.name)
    return bool(unused)


def _read(work: Maintenance, items: list[Item]) -> Columns:
    """Each entry once."""
    distinct: dict[type[Fact], dict[object, Fact]] = defaultdict(dict)
    for item in sorted(items, key=lambda item: item.header.oldest_at):
        for table, rows in columns.as_facts(rewrite.read(work, [item])).items():
            for row in rows:
                distinct[table].setdefault(
                    row.revision_id if isinstance(row, Revision) else msgspec.msgpack.encode(row), row
                )
    return columns.decode([columns.encode_facts({table: list(rows.values()) for table, rows in distinct.items()})])


def _replace(work: Maintenance, revision: str, items: list[Item], facts: Columns) -> bool:
    if not work.files.damaged.isdisjoint(item.name for item in items):
        return False
    header = inventory.joint_header(items)
    header.sessions = sorted({live.session for live in work.journals}.intersection(header.sessions))
    item = Item(f"{revision}.{new_name('dictionary')}", 0, header, reviewed_at=min(each.reviewed_at for each in items))
    if facts:
        work.stage(item, sealed.encode_segment(header, [columns.encode_columns(facts)]))
    work.commit(items)
    return True
