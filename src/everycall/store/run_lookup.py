"""Finding the run that a segment's fact belongs to, wherever that run's own fact is."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from everycall.evidence import columns, sealed
from everycall.evidence.columns import Columns
from everycall.evidence.facts import MOST_NAMES_IN_RUN, Alias, Feedback, Run
from everycall.store import compaction, inventory
from everycall.store.maintenance import Maintenance

# Work that outlives its run is settled soon after it.
_NEIGHBOURS = 3


class RunLookup:
    def __init__(self, work: Maintenance) -> None:
        self._work = work
        self.unsealed: set[str] = set()  # the runs that were found in a journal

    def runs_of(self, facts: Columns, header: sealed.Header, *, also_of_feedback: bool = False) -> dict[str, Run]:
        """The run of each of a segment's facts. One that has expired is left out."""
        runs = {run.run_id: run for run in columns.rows(facts, Run)}
        missing: set[str] = set()
        for table, fields in facts.items():
            if also_of_feedback or table is not Feedback:
                missing.update(fields.get("run_id", ()))
        missing = missing.difference(runs, [None])
        if not missing:
            return runs

        def take(found: Columns) -> list[str]:
            if Run in found:
                columns.keep_rows(found, Run, [run_id in missing for run_id in found[Run]["run_id"]])
            taken = {run.run_id: run for run in columns.rows(found, Run)}
            runs.update(taken)
            missing.difference_update(taken)
            return list(taken)

        for live in self._work.journals:
            if any(run_id.endswith(live.session) for run_id in missing):
                self.unsealed.update(take(live.facts([Run])))
        segments = inventory.of_runs(self._work.inventory.of_kind("segment"), missing)
        segments.sort(key=lambda segment: abs(segment.header.last_at - header.last_at))
        everywhere = also_of_feedback and Feedback in facts
        for place, segment in enumerate(segments):
            if missing and (
                everywhere or place <= _NEIGHBOURS or not missing.isdisjoint(segment.header.continued_runs)
            ):
                present = compaction.read(self._work, [segment], [Run], ["run_id"])
                if Run in present and not missing.isdisjoint(present[Run]["run_id"]):
                    take(compaction.read(self._work, [segment], [Run]))
        return runs

    def tenants_of(self, run: Run) -> Iterator[str | None]:
        """All that it was tagged with. None stands for any."""
        yield from (run.tenant or "", *(others := run.other_tenants or ()))
        if len(others) >= MOST_NAMES_IN_RUN - 1:
            fields = ("run_id", "kind", "name")
            segments = inventory.of_runs(self._work.inventory.of_kind("segment"), [run.run_id])
            sealed_facts = (compaction.read(self._work, [segment], [Alias], fields) for segment in segments)
            for found in chain(sealed_facts, (live.facts([Alias], fields) for live in self._work.journals)):
                rows = zip(*found.get(Alias, {}).values(), strict=True)
                yield from (name for run_id, kind, name in rows if (run_id, kind) == (run.run_id, "tenant"))

    def is_ordinary(self, run: Run | None) -> bool:
        """Whether a run is known to have ended well, with nobody saying otherwise."""
        return (
            run is not None
            and run.status == "succeeded"
            and run.outcome in (None, "resolved")
            and run.run_id not in self._badly_rated
        )

    @cached_property
    def _badly_rated(self) -> set[str]:
        fields = ("run_id", "rating")
        segments = [segment for segment in self._work.inventory.of_kind("segment") if segment.header.holds_feedback]
        badly_rated: set[str] = set()

        def note(found: Columns) -> None:
            if Feedback in found:
                badly_rated.update(
                    run_id for run_id, rating in zip(*found[Feedback].values(), strict=True) if rating < 0
                )

        for segment in segments:
            note(compaction.read(self._work, [segment], [Feedback], fields))
        for live in self._work.journals:
            batches = [entry.settled for entry in live.read().entries if entry.holds_feedback and entry.settled]
            note(columns.decode(batches, [Feedback], fields, problems=[]))
        return badly_rated
