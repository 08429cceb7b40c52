"""One round of upkeep: everything that keeps a store small, quick and within its policy, most urgent first."""

import time

from everycall.evidence import layout, limits, tombstones
from everycall.store import budget, collection, derived, dictionaries, erasure, exports, merging, retention, schedule
from everycall.store.maintenance import Maintenance, OutOfTime

_READER_GRACE_SECONDS = 300
_LONGEST_OPEN_RUN = 366 * 24 * retention.HOUR


def tidy(work: Maintenance, *, thoroughly: bool = False) -> None:
    """`thoroughly` applies ages to the second, merges all small files and deduplicates the whole store."""
    note, in_force = schedule.Schedule(), limits.update(work.directory, {})
    try:
        _tidy(work, in_force, thoroughly)
        note.measured_at, note.sealed_bytes = time.time_ns(), budget.sealed_bytes(work)
    except OutOfTime:
        pass
    finally:
        schedule.save(work.directory, layout.SCHEDULE, note)


def _tidy(work: Maintenance, in_force: limits.Limits, thoroughly: bool) -> None:
    now, file_bytes = time.time_ns(), merging.merged_bytes(in_force.max_store_size)
    work.empty_trash(_READER_GRACE_SECONDS)
    work.recover()
    work.survey()
    derived.prune_index(work)
    if not thoroughly:  # Deduplication may make room without losing anything.
        budget.enforce(work, in_force.max_store_size)
    for tombstone in tombstones.pending(work.directory):
        erasure.finish(work, tombstone, erasure.WRITER_PATIENCE_SECONDS if thoroughly else 0)
    retention.apply(work, retention.Policy(in_force), now, exactly=thoroughly)
    if thoroughly:
        collection.deduplicate(work, in_force.max_store_size // 32)
    collection.collect_uncollected(work)
    merging.merge(work, file_bytes, thoroughly=thoroughly)
    dictionaries.merge(work, in_force.max_store_size, 2 if thoroughly else dictionaries.FILES_TO_MERGE)
    derived.prune_index(work)
    if thoroughly:
        budget.enforce(work, in_force.max_store_size)
    oldest = min([now, *(segment.header.first_at for segment in work.inventory.of_kind("segment"))])
    exports.forget_before(work.directory, oldest - _LONGEST_OPEN_RUN)
    work.empty_trash(_READER_GRACE_SECONDS, wait=2 if thoroughly else 0)
