"""Erasing runs on a server: deny them, remove them from ClickHouse, the database and S3, and verify each.

Every step can be repeated, so any server's housekeeping finishes an erasure that was cut short.
"""

import os
import time
from itertools import batched
from typing import Any

from sqlalchemy import Row, select, update

from everycall.evidence import tombstones
from everycall.evidence.facts import Feedback, Run
from everycall.hosted import access, denial, scrubbing
from everycall.hosted.access import Grant
from everycall.hosted.services import Refused, Services
from everycall.hosted.snapshot import Snapshot
from everycall.hosted.source import HostedSource
from everycall.hosted.tables import erased_runs, erasures, exports, files, sessions
from everycall.hosted.warehouse import RUN_TABLES, among
from everycall.sql import Session
from everycall.store.erasure import stored_forms
from everycall.upload.messages import EraseRequest, ErasureStatus, ExportNote

_PATIENCE_SECONDS = 60


def begin(services: Services, grant: Grant, request: EraseRequest) -> ErasureStatus:
    """From its return no query shows the runs. Without `confirmed` it only counts them."""
    database, project_id = services.database, grant.project_id
    asked_at = time.time_ns()
    if request.by == "condition":  # Unlike a tag, it cannot be applied to what is projected later.
        _await_projection(services, project_id, asked_at)
    # With no batch under way, every run is either selected here or met by a projector that knows of the erasure.
    with database.lock("projection", project_id):
        now = time.time_ns()
        snapshot = Snapshot(services, project_id)
        if request.by == "condition":
            with HostedSource(services, grant, "erasure") as source, Session(source) as session:
                result = session.query(f"SELECT run_id FROM runs WHERE {request.value}")
            run_ids, untagged = {row["run_id"] for row in result.rows}, 0
            complete = result.outcome["resultState"] == "complete" and snapshot.projected_through >= asked_at
        else:
            (run_ids, untagged), complete = _tagged(snapshot, request.by, request.value), not snapshot.damage
        status = ErasureStatus(len(run_ids), untagged, complete, _exports_of(services, project_id, run_ids))
        if not request.confirmed:
            return status
        raters = {
            session
            for some in batched(run_ids, denial.IDS_PER_STATEMENT)
            for (session,) in snapshot.select(Feedback, "DISTINCT session_id", f"run_id {among(some)}")
        }
        status.erasure_id = f"erasure-{os.urandom(6).hex()}"
        tags = b"" if request.by == "condition" else b"".join(map(tombstones.digest, stored_forms(request.value)))
        with database.write() as connection:
            row = {"project_id": project_id, "by": request.by, "tags": tags, "runs": len(run_ids), "requested_at": now}
            connection.execute(erasures.insert().values(id=status.erasure_id, **row))
            denial.deny(database, connection, project_id, run_ids, raters)
            access.log(connection, grant, "erase", f"{status.erasure_id}: {len(run_ids)} runs by {request.by}")
    return status


def note_export(services: Services, grant: Grant, note: ExportNote) -> None:
    """So that an erasure can name the copies that it cannot reach."""
    who = {"project_id": grant.project_id, "token_id": grant.token_id}
    digests = b"".join(map(tombstones.digest, note.run_ids))
    with services.database.write() as connection:
        connection.execute(exports.insert().values(at=time.time_ns(), kind=note.kind, run_digests=digests, **who))
        access.log(connection, grant, "export", f"{note.kind}: {len(note.run_ids)} runs")


def _exports_of(services: Services, project_id: int, run_ids: set[str]) -> list[tuple[int, str, str]]:
    wanted = set(memoryview(b"".join(map(tombstones.digest, run_ids))).cast("Q"))
    made = services.database.rows(select(exports).where(exports.c.project_id == project_id).order_by(exports.c.id))
    return [
        (each.at, each.kind, each.token_id)
        for each in made
        if not wanted.isdisjoint(memoryview(each.run_digests).cast("Q"))
    ]


def is_finished(services: Services, grant: Grant, erasure_id: str) -> bool:
    this = erasures.c.project_id == grant.project_id, erasures.c.id == erasure_id
    for (completed_at,) in services.database.rows(select(erasures.c.completed_at).where(*this)):
        return completed_at is not None
    raise Refused(404, "This project has no such erasure.", "Check its id.")


def unfinished(services: Services, *, also_late: bool) -> set[int]:
    """The projects with an erasure to finish, or `also_late` with facts of erased runs that came after it."""
    due = select(erasures.c.project_id).where(erasures.c.completed_at.is_(None))
    late = select(sessions.c.project_id).where(sessions.c.marks > sessions.c.scrubbed_marks)
    return {project_id for (project_id,) in services.database.rows(due.union(late) if also_late else due)}


def finish(services: Services, project_id: int) -> None:
    """Do all that can be done now. What waits for a live process is left for a later call."""
    database = services.database
    with database.read() as connection:
        unfinished = erasures.c.project_id == project_id, erasures.c.completed_at.is_(None)
        erasure_ids = connection.scalars(select(erasures.c.id).where(*unfinished)).all()
        hidden = erased_runs.c.project_id == project_id, erased_runs.c.in_warehouse
        run_ids = connection.scalars(select(erased_runs.c.run_id).where(*hidden)).all()
        marked = sessions.c.project_id == project_id, sessions.c.marks > sessions.c.scrubbed_marks
        due: list[Row[Any]] = list(connection.execute(select(sessions).where(*marked)))
    for some in batched(run_ids, denial.IDS_PER_STATEMENT):
        with database.lock("projection", project_id):  # a batch that is under way may still hold these runs
            for table in RUN_TABLES:
                services.warehouse.delete(table, project_id, f"run_id {among(some)}")
        database.execute(update(erased_runs).where(*hidden, erased_runs.c.run_id.in_(some)).values(in_warehouse=False))
    waiting = [session for session in due if not scrubbing.scrub(services, session)]
    if erasure_ids and all(session.erasure_version == session.scrubbed_version for session in waiting):
        _await_old_parts(services, project_id)
        database.forget_deleted()
        database.execute(update(erasures).where(erasures.c.id.in_(erasure_ids)).values(completed_at=time.time_ns()))


def _tagged(snapshot: Snapshot, by: str, name: str) -> tuple[set[str], int]:
    """The runs that were ever tagged so, and the number that have no such tag at all."""
    forms = stored_forms(name)
    others = f"JSONExtract(ifNull(other_{by}s, '[]'), 'Array(String)')"
    found = snapshot.select(Run, "run_id", f"({by} {among(forms)} OR arrayExists(tag -> tag {among(forms)}, {others}))")
    [(untagged,)] = snapshot.select(Run, "count()", f"ifNull({by}, '') = '' AND empty({others})")
    run_ids = {run_id for (run_id,) in found}
    runs = snapshot.tail([Run]).get(Run, {})
    for run_id, latest, earlier in zip(*(runs.get(each, ()) for each in ("run_id", by, f"other_{by}s")), strict=True):
        untagged += not latest and not earlier
        if not {latest, *(earlier or ())}.isdisjoint(forms):
            run_ids.add(run_id)
    return run_ids - snapshot.erased, untagged


def _await_projection(services: Services, project_id: int, moment: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    earlier = files.c.project_id == project_id, files.c.state == "pending", files.c.accepted_at < moment
    while services.database.rows(select(files.c.id).where(*earlier).limit(1)) and time.monotonic() < deadline:
        time.sleep(0.1)


def _await_old_parts(services: Services, project_id: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    old = services.warehouse.replaced_parts(project_id)
    while old:
        if time.monotonic() > deadline:
            raise TimeoutError("ClickHouse still has the old parts of erased rows")
        time.sleep(0.25)
        old &= services.warehouse.replaced_parts(project_id)
