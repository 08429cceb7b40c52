"""Deleting the packs whose every value is past the project's retention. Readers show those as `expired` already."""

import time
from itertools import batched, groupby

from sqlalchemy import func, select, update

from everycall.hosted.denial import IDS_PER_STATEMENT
from everycall.hosted.objects import Key
from everycall.hosted.services import Services
from everycall.hosted.tables import files, sessions
from everycall.hosted.warehouse import NODES, among


def expire(services: Services, project_id: int, keep_content_ns: int) -> None:
    """A content generation goes whole, once it ended long enough ago: any value of it may rest on any of its packs."""
    now, database = time.time_ns(), services.database
    cutoff = now - keep_content_ns
    packs = files.c.project_id == project_id, files.c.kind == "pack", files.c.state == "projected"
    starts = select(files.c.session, files.c.first_at).where(*packs).distinct().order_by("session", "first_at")
    for session, rows in groupby(database.rows(starts), lambda row: row.session):
        begun = [row.first_at for row in rows]
        if begun[0] >= cutoff:
            continue
        own = files.c.project_id == project_id, files.c.session == session
        [(last_at,)] = database.rows(select(func.max(files.c.last_at)).where(*own))
        [state] = database.rows(
            select(sessions).where(sessions.c.project_id == project_id, sessions.c.session == session)
        )
        # Each of these moments ends all generations that began before it.
        ends = [*begun, state.generation_at, *([last_at + 1] if state.alive_until < now else [])]
        before = max((end for end in ends if end <= cutoff), default=0)
        expired = database.rows(select(files).where(*packs, *own, files.c.first_at < before))
        for some in batched(expired, IDS_PER_STATEMENT):
            ids = [pack.id for pack in some]
            services.warehouse.delete(NODES, project_id, f"file {among(ids)}")
            list(services.transfers.map(services.objects.delete, map(Key.of, some)))
            database.execute(update(files).where(files.c.id.in_(ids)).values(state="gone"))
