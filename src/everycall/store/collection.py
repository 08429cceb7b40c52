"""Removing the nodes that no fact needs from packs, and keeping each of the rest once."""

from collections.abc import Iterator

from everycall.evidence import sealed
from everycall.store import compaction, inventory
from everycall.store.inventory import Item
from everycall.store.maintenance import Maintenance
from everycall.store.nodes import CID_FIELDS, Nodes, cids_in

_PACK_BYTES = 2 << 20
_COMMIT_BYTES = 8 << 20
_CACHED_BYTES = 2 << 20


def collect_uncollected(work: Maintenance, among: list[Item] | None = None) -> None:
    """Collect the closed packs that await it."""
    waiting = set(work.ledger.uncollected)
    due = [pack for pack in among or work.closed_packs() if pack.name in waiting or pack.header.holds_refused]
    shared = [pack for pack in due if pack.header.shared]
    generations = inventory.generations(pack for pack in due if not pack.header.shared)
    # Small generations go together, since a commit costs more than they do.
    for packs in [*inventory.joined(generations, _PACK_BYTES), *([shared] if shared else [])]:
        _collect(work, packs)
        work.pause_if_due()


def _collect(work: Maintenance, packs: list[Item]) -> None:
    """Rewrite closed packs with only the nodes that are needed."""
    needed = _needed(work, packs)
    for batch in inventory.batches(packs, _COMMIT_BYTES):
        replaced = [
            pack for pack in batch if not needed or _rewrite(work, [pack], needed, inventory.joint_header([pack]))
        ]
        work.commit(replaced, collected=[pack.name for pack in batch])


def merge(work: Maintenance, packs: list[Item]) -> None:
    """Join closed packs into one that holds each of their nodes once."""
    header = inventory.joint_header(packs)
    header.holds_refused = any(pack.header.holds_refused for pack in packs)
    item = compaction.successor(packs, "pack", header)
    data = sealed.encode_pack(
        header,
        sealed.chunks(list({cid: node for block in _blocks(work, packs) for cid, node in block.items()}.items())),
    )
    if work.files.damaged.isdisjoint(pack.name for pack in packs):
        work.stage(item, data)
        waiting = not set(work.ledger.uncollected).isdisjoint(pack.name for pack in packs)
        work.commit(packs, uncollected=[item.name] if waiting else [])


def deduplicate(work: Maintenance, pack_bytes: int) -> None:
    """Collect all closed packs, leaving each node only in the newest that had it, where it expires last."""
    packs = work.closed_packs()
    if not packs:
        return
    needed = _needed(work, packs)
    # A damaged pack stays as it is, so that its values go on reading `corrupt`.
    for pack in packs:
        with work.files.reader(pack.name) as reader:
            for _ in reader:
                pass
    intact = [pack for pack in packs if pack.name not in work.files.damaged]
    for group in reversed(inventory.batches(intact, min(pack_bytes, _PACK_BYTES), len(intact))):
        header = inventory.joint_header(group)
        header.shared, header.first_at = True, 0
        replaced = group if _rewrite(work, group, needed, header, consume=True) else []
        work.commit(replaced, collected=[pack.name for pack in group])


def _rewrite(
    work: Maintenance, packs: list[Item], needed: set[bytes], header: sealed.Header, *, consume: bool = False
) -> bool:
    """Stage what replaces `packs`, if anything is left. False if they are as they should be already."""
    kept = dropped = 0

    def content() -> Iterator[sealed.Chunk]:
        nonlocal kept, dropped
        for block in _blocks(work, packs):
            nodes = [node for node in block.items() if node[0] in needed]
            if consume:
                needed.difference_update(block)
            kept, dropped = kept + len(nodes), dropped + len(block) - len(nodes)
            yield from sealed.chunks(nodes)

    data = sealed.encode_pack(header, content())
    first = packs[0]
    same_header = len(packs) == 1 and first.header.shared == header.shared and not first.header.holds_refused
    if same_header and not dropped and first.name not in work.files.damaged:
        return False
    if kept:
        work.stage(compaction.successor(packs, "pack", header), data)
    return True


def _blocks(work: Maintenance, packs: list[Item]) -> Iterator[dict[bytes, bytes]]:
    for pack in packs:
        with work.files.reader(pack.name) as reader:
            for _, offset in sealed.pack_index(reader):
                work.check_time()
                yield sealed.read_block(reader, offset) or {}


def _needed(work: Maintenance, packs: list[Item]) -> set[bytes]:
    """Every cid that a fact which has to do with these packs leads to."""
    reach = inventory.joint_header(packs)
    needed: set[bytes] = set()
    for segment in inventory.related(work.inventory.of_kind("segment"), reach):
        needed.update(cids_in(compaction.read(work, [segment], fields=CID_FIELDS)))
    chunks: list[sealed.Chunk] = []
    for live in work.journals:
        if reach.shared or live.session in reach.sessions:
            journal = live.read()
            needed.update(cids_in(journal.decode(journal.current(), fields=CID_FIELDS)))
            if live.start.generation_at <= reach.last_at:
                chunks += journal.content()
    holders = [pack.name for pack in inventory.related(work.inventory.of_kind("pack"), reach)]
    nodes = Nodes(work.files, chunks, holders[::-1], _CACHED_BYTES)
    nodes.follow(needed, work.check_time)
    return needed
