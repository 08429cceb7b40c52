"""Prometheus metrics. What recorders dropped and how far the server lags are kept apart: they have other cures."""

import time
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from sqlalchemy import func, select

from everycall.evidence import columns
from everycall.evidence.columns import Columns
from everycall.evidence.facts import Issue, Run
from everycall.hosted.database import Database
from everycall.hosted.tables import files

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

ACCEPTED_BYTES = Counter("everycall_accepted_bytes", "Bytes of files that were given a receipt.", registry=REGISTRY)
REFUSALS = Counter("everycall_refusals", "Requests that were refused, by status.", ["status"], registry=REGISTRY)
RUNS = Counter("everycall_projected_runs", "Ended runs that were made queryable.", registry=REGISTRY)
DROPPED = Counter("everycall_dropped_records", "Losses that recorders reported as evidence issues.", registry=REGISTRY)
DELAY = Histogram(
    "everycall_projection_delay_seconds",
    "The time from a file's receipt until it was queryable.",
    buckets=(0.1, 0.25, 0.5, 1, 1.5, 2.5, 5, 10, 30, 120, 600),
    registry=REGISTRY,
)
LAG = Gauge("everycall_projection_lag_seconds", "The age of the oldest file not yet queryable.", registry=REGISTRY)
BACKLOG = Gauge("everycall_projection_backlog_bytes", "The size of all such files.", registry=REGISTRY)
DEAD_LETTERS = Gauge("everycall_dead_letters", "Accepted files that cannot be projected.", registry=REGISTRY)


class Backlog(NamedTuple):
    lag_seconds: float
    bytes: int
    dead_letters: int


def measure_backlog(database: Database) -> Backlog:
    pending = select(func.min(files.c.accepted_at), func.sum(files.c.size)).where(files.c.state == "pending")
    with database.read() as connection:
        oldest, size = connection.execute(pending).one()
        dead = connection.scalar(select(func.count()).where(files.c.state == "dead")) or 0
    backlog = Backlog(max(time.time_ns() - oldest, 0) / 1e9 if oldest else 0, int(size or 0), dead)
    for gauge, level in zip((LAG, BACKLOG, DEAD_LETTERS), backlog, strict=True):
        gauge.set(level)
    return backlog


def note_projected(settled: Columns, delay_seconds: float) -> None:
    DELAY.observe(delay_seconds)
    RUNS.inc(columns.size(settled.get(Run, {})))
    DROPPED.inc(max(sum(settled.get(Issue, {}).get("count", ())), 0))
