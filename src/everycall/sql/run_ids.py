"""Find the run that a user means by the start of its id."""

import re

from everycall.errors import EverycallError
from everycall.sql.session import Session


class NoSuchRun(EverycallError):
    pass


def find_run(session: Session, prefix: str | None) -> str:
    """The id of the only run that starts with `prefix`, or of the run that started last."""
    if prefix is None:
        result = session.query("SELECT run_id FROM runs ORDER BY started_at DESC, run_id DESC LIMIT 1")
        absent = "The store holds no run yet. Record one with `everycall run app.py`."
    elif re.fullmatch("[0-9a-f]{1,32}", start := prefix.strip().lower()):
        result = session.query(
            "SELECT run_id FROM runs WHERE run_id >= :first AND run_id < :beyond ORDER BY 1 LIMIT 4",
            {"first": start, "beyond": start + "g"},
        )
        absent = f"No run has an id that starts with {start}. `everycall runs` lists them."
    else:
        raise NoSuchRun(f"{prefix!a} is not a run id, which is up to 32 hex digits. `everycall runs` lists them.")
    if not (found := result.rows):
        damaged = "The run was not found, but the store has damaged files. `everycall verify` lists them."
        raise NoSuchRun(absent if result.outcome["resultState"] == "complete" else damaged)
    if len(found) > 1:
        examples = ", ".join(row["run_id"] for row in found[:3])
        raise NoSuchRun(f"Several runs start with {start}, such as {examples}. Give more of the id.")
    return str(found[0]["run_id"])
