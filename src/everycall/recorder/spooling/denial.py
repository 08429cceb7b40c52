"""Keeping the facts of erased runs from being written."""

from everycall.evidence import tombstones
from everycall.evidence.facts import Facts, Feedback


class Denial:
    def __init__(self, directory: str, session: str) -> None:
        self._directory = directory
        self._session = session
        self.run_ids: set[str] = set()  # this process's own

    def refresh(self) -> None:
        erased = tombstones.denied_runs(self._directory, strict=False)
        self.run_ids.update(run_id for run_id in erased if run_id.endswith(self._session))

    def allowed(self, facts: Facts) -> Facts:
        """The same object if nothing in it is denied."""
        denied = self.run_ids
        if rated := {row.run_id for row in facts.get(Feedback, ()) if isinstance(row, Feedback)}:
            denied = denied | tombstones.erased_among(self._directory, rated)
        if not denied:
            return facts
        kept = {
            table: left
            for table, rows in facts.items()
            if (left := [row for row in rows if getattr(row, "run_id", None) not in denied])
        }
        return kept if sum(map(len, kept.values())) < sum(map(len, facts.values())) else facts
