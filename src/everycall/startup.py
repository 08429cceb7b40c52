"""Put the recorder together with the layers that it may not import, and start it."""

from __future__ import annotations

import os

from everycall import api, integrations
from everycall.bootstrap.shadowing import with_standard_modules
from everycall.errors import EverycallError
from everycall.settings import Settings, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.process.lineage import Parent


def start(settings: Settings, starter: str | None, *, wanted: bool) -> None:
    from everycall.recorder import recording

    if settings.upload_url is not None:
        # Here, not on the uploader's thread, where the program could meet a standard module that is half loaded.
        import everycall.upload.shipping  # noqa: F401

    def upkeep(exiting: bool) -> None:
        from everycall.store.upkeep import upkeep

        upkeep(settings, exiting=exiting)

    api.recording = recording.start(settings, starter, upkeep, wanted=wanted)
    if api.recording is not None:
        integrations.install(api.recording)
        api.recording.monitor()


def start_launched(announce: bool) -> None:
    """Start under `everycall run`. `announce` is for the process that the user launched, not for its children."""
    api.started = True
    try:
        start(load(), None, wanted=announce)
    except EverycallError as error:
        os.write(2, f"everycall: not recording: {error}\n".encode(errors="replace"))
    if api.recording is not None:
        api.recording.announce = announce


def start_in_child(settings: dict[str, object], starter: str | None, parent: Parent) -> None:
    """Record a child of `multiprocessing` as its parent is recorded, and relate the two."""
    if not api.started:
        api.started = True
        with_standard_modules(lambda: start(Settings(settings), starter, wanted=False))
    if api.recording is not None:
        api.recording.adopt(parent)
