"""Hand an export to its destination, once the store's log names the runs that are in it."""

from collections.abc import Callable, Collection, Iterable
from itertools import batched
from typing import Any, NamedTuple

import msgspec

from everycall.errors import EverycallError
from everycall.store import exports
from everycall.store.location import is_server, locate
from everycall.upload.messages import ExportNote

# Each entry of the log is a file that is synced, so pieces wait to share one.
HELD_BYTES = 32 << 20
RUNS_PER_NOTE = 50_000


class ExportError(EverycallError):
    exit_code = 5


class Piece(NamedTuple):
    """`items` is the spans or examples in `data`, and `share` is how much of the export is done with it."""

    data: bytes
    run_ids: Collection[str]
    items: int
    share: float


def deliver(
    pieces: Iterable[Piece], send: Callable[[Piece], None], source: str | None, kind: str, destination: str
) -> int:
    """Returns the sum of the pieces' counts."""
    held: list[Piece] = []
    size = count = 0

    def release() -> None:
        _log(source, kind, destination, {run_id for piece in held for run_id in piece.run_ids})
        for piece in held:
            send(piece)
        held.clear()

    for piece in pieces:
        held.append(piece)
        size += len(piece.data)
        count += piece.items
        if size >= HELD_BYTES:
            release()
            size = 0
    release()
    return count


def _log(source: str | None, kind: Any, destination: str, run_ids: set[str]) -> None:
    if is_server(source):
        from everycall.sql.remote import connect

        for some in batched(run_ids, RUNS_PER_NOTE):
            connect(str(source)).post("/v1/exports", msgspec.json.encode(ExportNote(kind, list(some))))
        return
    store = locate(source)
    try:
        exports.log(store, kind, destination, run_ids)
    except OSError as error:
        raise ExportError(
            f"The export cannot be logged in {store} ({error.strerror}), so an erasure could not name it. "
            "Export as a user who can write to the store, or from a copy of it."
        ) from None
