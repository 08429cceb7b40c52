"""Expiry by age: `keep_content`, by tenant too, `keep_success_ratio` and `keep_structure`."""

import zlib
from collections.abc import Iterable

from everycall.content.labels import pseudonym
from everycall.evidence import sealed, tombstones
from everycall.evidence.columns import Columns
from everycall.evidence.facts import Run
from everycall.evidence.limits import Limits
from everycall.store import compaction, expiry
from everycall.store.inventory import Item
from everycall.store.maintenance import Maintenance
from everycall.store.run_lookup import RunLookup

SECOND = 10**9
HOUR = 3600 * SECOND


class Policy:
    """The limits' ages in nanoseconds. None is no limit."""

    def __init__(self, limits: Limits) -> None:
        self.content = _nanoseconds(limits.keep_content)
        self.structure = _nanoseconds(limits.keep_structure)
        self.by_tenant = {
            form: int(age * SECOND)
            for tenant, age in limits.keep_content_by_tenant.items()
            for form in (tenant, pseudonym(tenant))
        }
        self.ratio = limits.keep_success_ratio
        self.thinning = _nanoseconds(limits.feedback_window) if self.ratio < 1 else None
        ages = self.content, self.structure, self.thinning, *self.by_tenant.values()
        self.ages = {age for age in ages if age is not None}
        self.name = f"{zlib.crc32(repr((ages, sorted(self.by_tenant.items()), self.ratio)).encode()):x}"

    def content_age(self, tenants: Iterable[str | None]) -> int | None:
        """The shortest that applies, if a run had several tenants. None among them stands for any."""
        ages: set[int | None] = set()
        for tenant in tenants:
            ages.update(self.by_tenant.values() if tenant is None else [self.by_tenant.get(tenant, self.content)])
        return min((age for age in ages if age is not None), default=None)

    def is_due(self, segment: Item, now: int, *, exactly: bool) -> bool:
        """Unless `exactly`, time moves in steps of a sixteenth of an age, so that a file is rewritten seldom."""
        header = segment.header
        reviewed_at = segment.reviewed_at if segment.policy == self.name else 0
        for age in self.ages:
            step = max(1, min(age // 16, HOUR))
            moment = now if exactly else now - now % step
            # The run of a segment's last fact ends a little later than the segment.
            unfinished = reviewed_at <= header.last_at + age + step
            if exactly or (header.first_at + age <= moment and reviewed_at < moment and unfinished):
                return True
        return False


def apply(work: Maintenance, policy: Policy, now: int, *, exactly: bool = False) -> None:
    lookup = RunLookup(work)
    # For runs with several tenants, which may have facts in every segment.
    known_ages: dict[str, int | None] = {}

    def content_age(run: Run | None) -> int | None:
        if run is None or not policy.by_tenant:
            return policy.content
        if not run.other_tenants:
            return policy.by_tenant.get(run.tenant or "", policy.content)
        if run.run_id not in known_ages:
            known_ages[run.run_id] = policy.content_age(lookup.tenants_of(run))
        return known_ages[run.run_id]

    def edit(facts: Columns, header: sealed.Header) -> bool:
        runs = lookup.runs_of(facts, header, also_of_feedback=bool(policy.by_tenant))
        sampled = {
            run_id
            for run_id, run in runs.items()
            if policy.thinning is not None
            and run.started_at + run.duration_ns + policy.thinning <= now
            and lookup.is_ordinary(run)
        }

        def verdict(run_id: str, at: int) -> str | None:
            age = content_age(runs.get(run_id))
            if age is not None and at + age <= now:
                return "expired"
            return "omitted" if run_id in sampled and _draw(run_id) >= policy.ratio else None

        changed = expiry.remove_values(facts, verdict) | _note_ratio(facts, sampled, policy.ratio)
        if policy.structure is not None:
            before = now - policy.structure
            lasting = {run_id for run_id, run in runs.items() if run.started_at + run.duration_ns >= before}
            changed |= expiry.remove_facts(facts, header, runs, lasting | lookup.unsealed, before)
        return changed

    due = [segment for segment in work.inventory.of_kind("segment") if policy.is_due(segment, now, exactly=exactly)]
    compaction.compact(work, due, edit, reviewed_at=now, policy=policy.name)
    for dump in work.inventory.of_kind("dump"):
        if policy.structure is not None and dump.header.last_at + policy.structure <= now:
            work.discard(dump.name)


def _note_ratio(facts: Columns, sampled: set[str], ratio: float) -> bool:
    """Kept and omitted runs alike say what share was kept, so that totals can be weighted."""
    if Run not in facts or not sampled:
        return False
    before = facts[Run]["sampling_ratio"]
    after = [
        min(old, ratio) if run_id in sampled else old for run_id, old in zip(facts[Run]["run_id"], before, strict=True)
    ]
    facts[Run]["sampling_ratio"] = after
    return after != before


def _draw(run_id: str) -> float:
    """A run's own number in [0, 1), so that all its facts share one fate."""
    return int.from_bytes(tombstones.digest(run_id)[:6]) / 2**48


def _nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * SECOND)
