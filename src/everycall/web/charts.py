"""Lay out the overview's charts. Positions are percentages, so a chart fits any width."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from everycall.web.visit import Row

MOST_BUCKETS = 60
FEWEST_BUCKETS = 12
HOUR, DAY = 3600, 86_400
BUCKET_SECONDS = (1, 5, 15, 60, 300, 900, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 7 * DAY)


class Buckets(NamedTuple):
    """Equal stretches of time, numbered from the Unix epoch."""

    seconds: int
    numbers: range

    @classmethod
    def covering(cls, first: datetime, last: datetime) -> "Buckets":
        span = (last - first).total_seconds()
        widest = math.ceil(span / MOST_BUCKETS / DAY) * DAY
        seconds = next((each for each in BUCKET_SECONDS if span <= each * MOST_BUCKETS), widest)
        low, high = (int(at.timestamp() // seconds) for at in (first, last))
        return cls(seconds, range(min(low, high + 1 - FEWEST_BUCKETS), high + 1))

    def start(self, number: int) -> datetime:
        return datetime.fromtimestamp(number * self.seconds, UTC)

    def label(self, number: int) -> str:
        layout = "%H:%M:%S" if self.seconds < 60 else "%H:%M" if self.seconds < 900 else "%b %d %H:%M"
        return self.start(number).strftime("%b %d" if self.seconds >= DAY else layout)


class Column(NamedTuple):
    since: datetime
    until: datetime
    title: str
    heights: list[float | None]


class Chart(NamedTuple):
    names: list[str]
    columns: list[Column]
    levels: list[str]
    times: list[str]


def chart(
    rows: Sequence[Row], buckets: Buckets, series: Mapping[str, str], spell: Callable[[float | None], str], stack: bool
) -> Chart:
    """`series` gives the legend's name for each column of `rows` to draw. Rows are placed by their `bucket`."""
    found = {row["bucket"]: [row[column] for column in series] for row in rows}
    drawn = {number: found[number] for number in buckets.numbers if number in found}
    peaks = [(sum if stack else max)(amount or 0 for amount in amounts) for amounts in drawn.values()]
    top = _round_up(max(peaks, default=0))
    columns = []
    for number in buckets.numbers:
        amounts = drawn.get(number, [None] * len(series))
        told = ", ".join(f"{name} {spell(amount)}" for name, amount in zip(series.values(), amounts, strict=True))
        heights = [None if amount is None else round(100 * amount / top, 2) for amount in amounts]
        title = f"{buckets.label(number)}: {told}" if number in drawn else ""
        columns.append(Column(buckets.start(number), buckets.start(number + 1), title, heights))
    ticks = (buckets.numbers.start, buckets.numbers[len(buckets.numbers) // 2], buckets.numbers.stop)
    levels = [spell(top), spell(top / 2), spell(0)] if any(peaks) else ["", "", spell(0)]
    return Chart(list(series.values()), columns, levels, [buckets.label(tick) for tick in ticks])


def _round_up(amount: float) -> float:
    if amount <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(amount))
    return next(step * power for step in (1, 2, 4, 6, 8, 10, 20) if step * power >= amount)
