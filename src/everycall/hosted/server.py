"""Running a server until it is told to stop."""

import logging
import os
import signal
import socket

import uvicorn

from everycall.hosted.api import create_app
from everycall.hosted.load import Load
from everycall.hosted.services import Services
from everycall.hosted.workers import Workers

# A page's query travels in its address.
LARGEST_HEADERS = 1 << 20


def serve(services: Services, listener: socket.socket) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # A wrong URL, or a folder that is in use, is said at once. A service that is down is waited for.
    _ = services.objects, services.warehouse
    load = Load()
    workers = Workers(services, load)
    config = uvicorn.Config(
        create_app(services, load, workers),
        log_level="warning",
        http="h11",
        ws="none",
        h11_max_incomplete_event_size=LARGEST_HEADERS,
        timeout_graceful_shutdown=10,
    )
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    # uvicorn raises the signal again once it has stopped.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    host, port = listener.getsockname()[:2]
    print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
    workers.start()
    uvicorn.Server(config).run([listener])
    if not workers.stop():
        os._exit(0)  # A normal exit would pull the engines from under them.
