"""The two edits that retention makes to a segment: taking values away, and taking facts away."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from everycall.evidence import columns, sealed
from everycall.evidence.columns import Columns, Table
from everycall.evidence.facts import Alias, Context, Dump, Feedback, Issue, Process, Run, Usage

# Given a fact's run and time, the state that its values take, or None to keep them.
type Verdict = Callable[[str, int], str | None]

TIME_FIELDS = ("thrown_at", "received_at", "last_seen_at", "started_at")


def remove_values(facts: Columns, verdict: Verdict) -> bool:
    changed = False
    for table, fields in facts.items():
        roles = [role for role in table.VALUES if any(fields[f"{role}_cid"])]
        if not roles or not any(states := list(map(verdict, fields["run_id"], _times(fields)))):
            continue
        for role in roles:
            old = fields[f"{role}_cid"]
            cids = [None if state else cid for cid, state in zip(old, states, strict=True)]
            if cids != old:
                changed = True
                rows = zip(old, states, fields[f"{role}_state"], strict=True)
                fields[f"{role}_state"] = [state if cid and state else before for cid, state, before in rows]
                fields[f"{role}_cid"] = cids
    return changed


def remove_facts(facts: Columns, header: sealed.Header, runs: dict[str, Run], lasting: set[str], before: int) -> bool:
    """Remove the `runs` that are not `lasting`, whole, and all else from `before`.

    A lasting run keeps its exact totals. It loses its single calls from that time, and an issue says so.
    """
    size = sum(map(columns.size, facts.values()))
    thinned: Counter[str] = Counter()
    for table, fields in list(facts.items()):
        if table is Process:
            wanted = [(ended_at or header.last_at) >= before for ended_at in fields["ended_at"]]
        elif table in (Run, Context, Usage, Alias):
            wanted = [run_id in lasting for run_id in fields["run_id"]]
        else:
            rows = list(zip(fields["run_id"], _times(fields), strict=True))
            wanted = [
                (at >= before and (run_id in lasting or run_id not in runs))
                or (table in (Issue, Feedback) and run_id in lasting)
                for run_id, at in rows
            ]
            if table is not Dump:
                thinned.update(
                    run_id for (run_id, _), kept in zip(rows, wanted, strict=True) if not kept and run_id in lasting
                )
        columns.keep_rows(facts, table, wanted)
    changed = size != sum(map(columns.size, facts.values()))
    _add_issues(facts, header, thinned)
    if facts and header.last_at < before:
        # What is left belongs to runs that went on, so its turn comes again after theirs.
        header.last_at = time.time_ns()
        changed = True
    return changed


def _add_issues(facts: Columns, header: sealed.Header, counts: Counter[str]) -> None:
    if not counts:
        return
    now = time.time_ns()
    issues = columns.rows(facts, Issue)
    for run_id, count in counts.items():
        session = next((session for session in header.sessions if run_id.endswith(session)), "")
        issues.append(Issue(session, run_id, "retention", "retained_records", "expired", count, now, now))
    facts.update(columns.decode([columns.encode_facts({Issue: list(issues)})]))


def _times(fields: Table) -> Sequence[int]:
    return next(fields[name] for name in TIME_FIELDS if name in fields)
