"""What a recording process does now and then, so that the store needs no command run."""

import os
import time
from typing import TYPE_CHECKING

from everycall.evidence import layout, limits, locks, owner, tally
from everycall.evidence.frames import StoreError
from everycall.store import schedule, tidying
from everycall.store.maintenance import Maintenance

if TYPE_CHECKING:
    from everycall.settings import Settings

INTERVAL = 50 * 10**9
SECONDS_PER_TURN = 0.25
SECONDS_AT_EXIT = 0.6
_ADDITIONS = 64
_LARGEST_JOURNAL = 2 << 20
_NEARLY_FULL = 0.95


def upkeep(settings: "Settings", *, exiting: bool = False) -> None:
    """Tidy the store if that is due and no other process is at it. What the disk refuses is tried later.

    It pauses at the first commit after `SECONDS_PER_TURN`, and the next call from any process goes on from there.
    When `exiting`, it also gives up a piece of work that would outlast `SECONDS_AT_EXIT`.
    """
    started = time.monotonic()
    try:
        if not _is_due(settings):
            return
        with owner.Acting(settings.store):
            if lock := locks.acquire(f"{settings.store}/{layout.UPKEEP_LOCK}", wait=0.1 * exiting):
                stop_at = started + SECONDS_AT_EXIT if exiting else float("inf")
                with lock, Maintenance(settings.store, lock, time.monotonic() + SECONDS_PER_TURN, stop_at) as work:
                    tidying.tidy(work)
    except (OSError, StoreError):
        pass  # The spool and every reader meet the same trouble, and they report it.


def _is_due(settings: "Settings") -> bool:
    if not os.path.isdir(settings.store):
        return False
    last, added = schedule.read(settings.store), tally.read(settings.store)
    if not 0 <= time.time_ns() - last.measured_at < INTERVAL or len(added) >= _ADDITIONS:
        return True
    budget = limits.read(settings.store).max_store_size
    # Each process has two files there, and all journals together stay within a thirty-second of the budget.
    journals = min(len(layout.names(settings.store, layout.LIVE)) // 2 * _LARGEST_JOURNAL, budget // 32)
    return bool(added) and last.sealed_bytes + sum(added) + journals > budget * _NEARLY_FULL
