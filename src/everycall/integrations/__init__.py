"""What the recorder knows of HTTP clients, servers and frameworks. None of it imports the library that it watches."""

from __future__ import annotations

from everycall.integrations import celery, frameworks, http, processes, pytest, reloaders, servers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.recording import Recording


def install(recording: Recording) -> None:
    for integration in (http, frameworks, processes, servers, celery, pytest, reloaders):
        integration.install(recording)
