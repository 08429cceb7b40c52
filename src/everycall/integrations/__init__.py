"""What the recorder knows of HTTP clients, model providers and frameworks."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.recording import Recording

# Each has `install(recording)`, which registers its watches. None imports the library that it watches.
MODULES: tuple[str, ...] = ("http", "frameworks", "processes", "servers", "celery", "pytest", "reloaders")


def install(recording: Recording) -> None:
    for name in MODULES:
        __import__(f"{__name__}.{name}")
        sys.modules[f"{__name__}.{name}"].install(recording)
