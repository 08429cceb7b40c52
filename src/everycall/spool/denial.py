"""Keeping the facts of erased runs, and their copies in related runs, from being written."""

from everycall.evidence import tombstones
from everycall.evidence.facts import Facts, Feedback, session_of


class Denial:
    def __init__(self, directory: str, session: str) -> None:
        self._directory = directory
        self._session = session
        self.run_ids: set[str] = set()  # this process's own
        self._copies: dict[str, tombstones.Copies] = {}

    def refresh(self) -> None:
        for tombstone in tombstones.pending(self._directory, strict=False):
            self.run_ids.update(run_id for run_id in tombstone.run_ids if session_of(run_id) == self._session)
            for run_id, copies in tombstone.copies.items():
                if session_of(run_id) == self._session:
                    self._copies.setdefault(run_id, tombstones.Copies()).include(copies)

    def allowed(self, facts: Facts) -> Facts:
        """The same object if nothing in it is denied."""
        denied = self.run_ids
        if rated := {row.run_id for row in facts.get(Feedback, ()) if isinstance(row, Feedback)}:
            denied = denied | tombstones.erased_among(self._directory, rated)
        if not denied and not self._copies:
            return facts
        kept = {
            table: [
                tombstones.without_copies(row, self._copies) if run_id in self._copies else row
                for row in rows
                if (run_id := getattr(row, "run_id", None)) not in denied
            ]
            for table, rows in facts.items()
        }
        return facts if kept == facts else {table: rows for table, rows in kept.items() if rows}
