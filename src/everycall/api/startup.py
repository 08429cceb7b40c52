"""Put the recorder together with the layers that it may not import, and start it.

All that runs inside the program is loaded here. A later import would change `sys.modules` under the program.
"""

from __future__ import annotations

import sys

from everycall import integrations
from everycall.integrations import reloaders
from everycall.recorder import recording
from everycall.recorder.core import scopes
from everycall.recorder.platform.isolation import isolate
from everycall.settings import Settings
from everycall.store.maintenance.upkeep import upkeep

IN_PROCESS = tuple(
    f"everycall.{name}."
    for name in ("errors", "settings", "evidence", "formats", "content", "spool", "recorder", "integrations", "store")
)
BLOCK_METHODS = property(scopes.enter_block), scopes.exit_block


def start(settings: Settings, starter: str | None, *, wanted: bool) -> recording.Recording | None:
    if reloaders.would_restart_for_ever(settings.store):
        return None
    connect = None
    if settings.upload_url is not None:
        from everycall.spool.upload.shipping import shipper_factory

        connect = shipper_factory(settings)
    isolate([module for name, module in list(sys.modules.items()) if f"{name}.".startswith(IN_PROCESS)])
    started = recording.start(settings, starter, upkeep, connect, wanted=wanted)
    if started is not None:
        integrations.install(started)
        started.monitor()
    return started
