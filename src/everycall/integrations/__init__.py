"""What the recorder knows of HTTP clients, servers and frameworks. None of it imports the library that it watches."""

from everycall.integrations import agents, baml, celery, processes, pytest, reloaders, servers
from everycall.integrations.http import aiohttp_client, httpx_client, stdlib_client, unobserved
from everycall.recorder.hooks import Recording


def install(recording: Recording) -> None:
    for library in (httpx_client, aiohttp_client, stdlib_client, unobserved, agents, baml, pytest):
        library.install()
    for host in (processes, servers, celery, reloaders):
        host.install(recording)
