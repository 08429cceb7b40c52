"""See model requests in the HTTP clients that carry them. No object is wrapped or changed: see `monitor.watch`."""

from __future__ import annotations

from everycall.integrations.http import (
    aiohttp_client,
    httpx_client,
    observing,
    stdlib_client,
    unobserved,
    urllib3_client,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.recording import Recording


def install(recording: Recording) -> None:
    observing.install(recording)
    for client in (httpx_client, aiohttp_client, urllib3_client, stdlib_client, unobserved):
        client.install()
