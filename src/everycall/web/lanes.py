"""Lay calls out in time, with a lane for each logical thread."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from everycall.web.visit import Row

NARROWEST_BAR = 0.25
DEEPEST_LEVEL = 30


class Axis(NamedTuple):
    start: datetime
    end: datetime

    @property
    def length_ns(self) -> float:
        return self.since_start_ns(self.end)

    def since_start_ns(self, at: datetime) -> float:
        return (at - self.start).total_seconds() * 1e9

    def place(self, at: datetime | None) -> float:
        """The percentage at which `at` falls. What has not happened yet is at the end."""
        share = self.since_start_ns(at or self.end) / (self.length_ns or 1)
        return round(100 * min(max(share, 0), 1), 3)

    def stretch(self, start: datetime, end: datetime | None) -> tuple[float, float]:
        left = min(self.place(start), 100 - NARROWEST_BAR)
        return left, round(max(self.place(end) - left, NARROWEST_BAR), 3)


class Bar(NamedTuple):
    row: Row
    level: int
    start: float
    width: float


def lanes(calls: Sequence[Row], axis: Axis) -> list[list[Bar]]:
    """`calls` have `thread_id`, `started_at` and `ended_at`. A call sits one level below those that it is inside."""
    by_thread: dict[str, list[Bar]] = {}
    open_until: dict[str, list[datetime]] = {}
    for call in sorted(calls, key=lambda call: (call["started_at"], axis.end - (call["ended_at"] or axis.end))):
        ends = open_until.setdefault(call["thread_id"], [])
        while ends and ends[-1] <= call["started_at"]:
            ends.pop()
        bar = Bar(call, min(len(ends), DEEPEST_LEVEL), *axis.stretch(call["started_at"], call["ended_at"]))
        by_thread.setdefault(call["thread_id"], []).append(bar)
        ends.append(call["ended_at"] or axis.end)
    return list(by_thread.values())
