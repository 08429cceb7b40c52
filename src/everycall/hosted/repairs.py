"""What an operator can do about a project's derived state: rebuild it, and deal with dead letters."""

import time

from sqlalchemy import select, update

from everycall.hosted.objects import Key
from everycall.hosted.projector import Projector
from everycall.hosted.services import Services
from everycall.hosted.tables import files, projects
from everycall.hosted.warehouse import InUse

_POLL_SECONDS = 0.2


def rebuild(services: Services, project_id: int) -> None:
    """Empty the project's tables and project all its files again. Any running server helps, or finishes it."""
    mark_for_rebuild(services, project_id)
    while not is_rebuilt(services, project_id):
        try:
            projector = Projector(services)
            progressed = projector.step(project_id, projector.identity())
        except InUse:  # The embedded engine is a running server's alone.
            progressed = False
        if not progressed:
            time.sleep(_POLL_SECONDS)


def mark_for_rebuild(services: Services, project_id: int) -> None:
    with services.database.lock("projection", project_id):
        services.database.execute(update(projects).where(projects.c.id == project_id).values(warehouse=None))


def is_rebuilt(services: Services, project_id: int) -> bool:
    [project] = services.database.rows(select(projects).where(projects.c.id == project_id))
    return project.warehouse is not None and not project.rebuild_through


def replay(services: Services, project_id: int) -> int:
    dead = files.c.project_id == project_id, files.c.state == "dead"
    return services.database.execute(update(files).where(*dead).values(state="pending"))


def discard_dead_letters(services: Services, project_id: int) -> int:
    letters = services.database.rows(select(files).where(files.c.project_id == project_id, files.c.state == "dead"))
    for letter in letters:
        services.objects.delete(Key.of(letter))
        services.database.execute(update(files).where(files.c.id == letter.id).values(state="gone"))
    return len(letters)
