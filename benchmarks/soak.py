"""A million requests in one process: is every run there, does memory stay flat, and does the size budget hold?

    python benchmarks/soak.py [--runs 1000000]

The requests are ASGI calls of a Starlette application, eight at a time and as fast as it takes them. Each has a
query that does not compress, so the budget has to shed content, and one in a thousand fails.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import everycall

MIB = 2**20
BUDGET_PER_RUN = 128
PROGRAM = """
import asyncio, json, os, sys, time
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
        try:
            await app(scope | {"query_string": b"note=" + os.urandom(120).hex().encode()}, None, discard)
        except ValueError:
            pass
        if n % (runs // 100) == 0:
            samples.append((psutil.Process().memory_info().rss, stored()))

def stored():
    total = 0
    for folder, _, names in os.walk(".everycall"):
        for name in names:
            try:
                total += os.path.getsize(f"{folder}/{name}")
            except FileNotFoundError:
                pass
    return total

async def main():
    numbers = iter(range(runs))
    await asyncio.gather(*(client(numbers) for _ in range(clients)))

asyncio.run(main())
print(json.dumps([samples, time.process_time() / runs]))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1_000_000)
    runs = parser.parse_args().runs
    budget = runs * BUDGET_PER_RUN
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(PROGRAM)
        options = {"cwd": folder, "env": os.environ | {"EVERYCALL_MAX_STORE_SIZE": str(budget)}}
        plain, plain_cpu = json.loads(subprocess.check_output([sys.executable, "app.py", str(runs // 10)], **options))
        command = [sys.executable, "-m", "everycall", "run", "app.py", str(runs)]
        samples, cpu = json.loads(subprocess.check_output(command, **options))
        [found] = everycall.query(
            """
            SELECT count(*) AS runs, count(*) FILTER (WHERE status = 'failed') AS failed,
                   count(*) FILTER (WHERE retention_state = 'content_expired') AS expired,
                   count(*) FILTER (WHERE value_state IN ('partial', 'lost') AND retention_state = 'full') AS lost
            FROM runs WHERE kind = 'request'
            """,
            source=Path(folder, ".everycall"),
        ).rows
    own = max(memory for memory, _ in plain)
    fifths = [max(memory for memory, _ in samples[start : start + 20]) - own for start in range(0, 100, 20)]
    print(f"runs present         {found['runs']:,} of {runs:,}, {found['failed']:,} failed")
    print(f"content              expired in {found['expired']:,} runs, lost in {found['lost']:,}")
    print(f"recorder memory      {', '.join(f'{most / MIB:.1f}' for most in fifths)} MiB, the most in each fifth")
    print(f"largest store        {max(size for _, size in samples) / MIB:.1f} MiB of a budget of {budget / MIB:.1f}")
    print(f"CPU for a request    {cpu * 1e6:.0f} µs, and {plain_cpu * 1e6:.0f} unrecorded")


if __name__ == "__main__":
    main()
