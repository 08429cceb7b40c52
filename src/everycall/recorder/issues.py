# cython: binding=False
"""Count what was lost, as evidence issues."""

from __future__ import annotations

import cython
from cython.cimports.everycall.recorder.monitor.clock import now, wall
from cython.cimports.everycall.recorder.runs import Batch, Record, Run, session
from cython.cimports.libc.stdint import int64_t


@cython.no_gc
@cython.cclass
class Issue(Record):
    key: tuple[str | None, str, str, str]
    count: int64_t
    first_seen_at: int64_t
    last_seen_at: int64_t

    @cython.ccall
    def fact(self, batch: Batch) -> object:
        return batch.facts.Issue(session.id, *self.key, self.count, self.first_seen_at, self.last_seen_at)


def count_issue(run: Run | None, source: str, kind: str, reason: str, count: int64_t = 1) -> None:
    """Add to an issue of the run, or with no run to one of the process."""
    known: cython.bint = run is not None and not run.over
    owner: Run = run if known else session.main
    key = (owner.id if known else None, source, kind, reason)
    if owner.issues is None:
        owner.issues = {}
    issue: Issue = owner.issues.get(key)
    if issue is None:
        issue = owner.issues[key] = Issue.__new__(Issue)
        issue.run, issue.key, issue.first_seen_at = owner, key, wall(now())
        owner.attach(issue)
    issue.count += count
    issue.last_seen_at = wall(now())
    issue.changed()
