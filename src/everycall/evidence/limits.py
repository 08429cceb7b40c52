"""The limits that a store was given. They hold for every process that shares it, until others are given."""

import errno
import os
from collections.abc import Mapping

import msgspec

from everycall import settings
from everycall.evidence import frames, layout, locks
from everycall.evidence.frames import StoreError


class Limits(msgspec.Struct):
    """Named like the settings, and in their units."""

    max_store_size: int
    keep_content: float | None
    keep_structure: float | None
    keep_success_ratio: float
    feedback_window: float
    keep_content_by_tenant: dict[str, float]


class _FirstSchedule(msgspec.Struct, array_like=True):
    """Version 0.1.0 noted its budget in the schedule, and no other limit."""

    measured_at: int
    sealed_bytes: int
    max_store_size: int


DEFAULTS = msgspec.convert(settings.defaults(), Limits)


def read(directory: str) -> Limits:
    """Raises StoreError if they are damaged, as nothing may be removed on the strength of a guess."""
    try:
        data = layout.read(f"{directory}/{layout.LIMITS}")
    except FileNotFoundError:
        return _from_schedule(directory)
    if (found := frames.decode_document(data, Limits)) is None:
        raise StoreError(
            f"{directory}/{layout.LIMITS} is damaged, so the store is not trimmed. "
            "Give its limits again, with at least `everycall gc --max-store-size SIZE`."
        )
    return found


def update(directory: str, given: Mapping[str, object]) -> Limits:
    """Remember the `given` limits beside the others, and return them all."""
    file = f"{directory}/{layout.LIMITS}"

    def changed() -> tuple[Limits, bool]:
        try:
            old = read(directory)
        except StoreError:
            if "max_store_size" not in given:
                raise
            return msgspec.structs.replace(DEFAULTS, **given), True
        new = msgspec.structs.replace(old, **given)
        return new, new != old or (new != DEFAULTS and not os.path.exists(file))

    limits, is_new = changed()
    if is_new:
        if (lock := locks.acquire(f"{directory}/{layout.LIMITS_LOCK}", wait=1)) is None:
            raise TimeoutError(errno.ETIMEDOUT, "Another process is changing its limits")
        with lock:
            limits, _ = changed()
            layout.replace(file, frames.encode_document(limits))
            layout.remove(f"{directory}/{layout.SCHEDULE}")  # so that upkeep is due
    return limits


def _from_schedule(directory: str) -> Limits:
    try:
        first = frames.decode_document(layout.read(f"{directory}/{layout.SCHEDULE}"), _FirstSchedule)
    except FileNotFoundError:
        first = None
    return msgspec.structs.replace(DEFAULTS, max_store_size=first.max_store_size) if first else DEFAULTS
