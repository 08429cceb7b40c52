"""Call an ASGI application many times, and print samples of memory and of the store's size."""

import asyncio
import contextlib
import json
import os
import sys
import time

import psutil
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


def check(n):
    if n % 1000 == 999:
        raise ValueError(n)


async def item(request):
    check(request.path_params["n"])
    return Response()


app = Starlette(routes=[Route("/items/{n:int}", item)])
runs, clients, samples = int(sys.argv[1]), 8, []


async def discard(message):
    await asyncio.sleep(0)


async def client(numbers):
    for n in numbers:
        scope = {"type": "http", "method": "GET", "path": f"/items/{n}", "headers": []}
        with contextlib.suppress(ValueError):
            await app(scope | {"query_string": b"note=" + os.urandom(120).hex().encode()}, None, discard)
        if n % (runs // 100) == 0:
            samples.append((psutil.Process().memory_info().rss, stored()))


def stored():
    total = 0
    for folder, _, names in os.walk(".everycall"):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.path.getsize(f"{folder}/{name}")
    return total


async def main():
    numbers = iter(range(runs))
    await asyncio.gather(*(client(numbers) for _ in range(clients)))


asyncio.run(main())
print(json.dumps([samples, time.process_time() / runs]))
