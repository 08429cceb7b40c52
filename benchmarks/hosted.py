"""A server's delay from receipt to queryable at a steady rate of runs, and each recipe over a large project.

    python benchmarks/hosted.py [--rates 2000,8000] [--seconds 10] [--runs 2000000] [--real]

Runs are the synthetic store's, five calling contexts each, sent as one upload a second. `--real` uses PostgreSQL and
MinIO. Query times are the least of two, through `everycall.query`, with the server's CPU time for that try.
"""

import argparse
import os
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from figures import Figure
from queries import recipes
from sqlalchemy import select
from synthetic_store import Batch, dictionary, generate

import everycall
from everycall import settings
from everycall.hosted.tables import files
from everycall.spool.spool import Spool
from everycall.spool.upload.client import Client, ServerError
from everycall.spool.upload.shipping import Shipper

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from deployment import Deployment, until

SUSTAINED_P95_SECONDS = 2.5


def cpu(process):
    return sum(process.cpu_times()[:2])


def pending(deployment, project):
    waiting = select(files.c.id).where(files.c.project_id == project.id, files.c.state == "pending")
    return {file for (file,) in deployment.services.database.rows(waiting)}


def one_store_a_second(folder, url, rate, seconds):
    """Written beforehand, so that making the runs takes no CPU from the server."""
    chance = random.Random(rate)
    for second in range(seconds):
        session = f"a{chance.getrandbits(60):015x}"
        spool = Spool(settings.load(store=f"{folder}/{second}", upload_url=url), session, "rev")
        batch = Batch(chance, session, "rev", 0)
        for number in range(second * rate, (second + 1) * rate):
            batch.add_run(number, time.time_ns())
        spool.append(batch.facts | (dictionary("rev", 0) if second == 0 else {}), {}, list(batch.nodes.items()))
        spool.close()
        yield f"{folder}/{second}"


def measure_rate(deployment, server, rate, seconds):
    project = deployment.new_project()
    os.environ["EVERYCALL_TOKEN"] = token = deployment.token(project, "admin")
    database, own = deployment.services.database, files.c.project_id == project.id
    delays, sent = {}, threading.Event()

    def watch():
        # A file is queryable from the transaction that marks it as projected.
        while not sent.is_set() or len(delays) < seconds:
            done = select(files.c.id, files.c.accepted_at).where(own, files.c.state == "projected")
            for file, accepted_at in database.rows(done.where(files.c.kind == "segment")):
                delays.setdefault(file, (time.time_ns() - accepted_at) / 1e9)
            time.sleep(0.05)

    with tempfile.TemporaryDirectory() as folder:
        stores = list(one_store_a_second(folder, deployment.url, rate, seconds))
        (watcher := threading.Thread(target=watch)).start()
        started, used = time.monotonic(), cpu(server)
        for second, store in enumerate(stores):
            time.sleep(max(0, started + second - time.monotonic()))
            Shipper(store, Client(deployment.url, token)).ship_all()
        achieved = rate * seconds / max(seconds, time.monotonic() - started)
        sent.set()
        watcher.join()
        used = cpu(server) - used
    assert everycall.query("SELECT count(*) AS n FROM runs", source=deployment.url).rows == [{"n": rate * seconds}]
    p95 = statistics.quantiles(delays.values(), n=20, method="inclusive")[-1]
    verdict = "sustained" if p95 <= SUSTAINED_P95_SECONDS and achieved == rate else "not sustained"
    print(f"{achieved:9,.0f} runs/s  p95 {p95:5.2f} s  server {used / seconds:4.2f} cores  {verdict}", flush=True)
    return p95


def delay(rate=2000, seconds=20):
    with Deployment(False) as deployment:
        p95 = measure_rate(deployment, psutil.Process(deployment.server.process.pid), rate, seconds)
    row = f"accepted to queryable, hosted, at {rate:,} runs/s: p95"
    yield Figure(row, p95, "s", at_most=SUSTAINED_P95_SECONDS)


def fill(deployment, runs, keep):
    project = deployment.new_project()
    os.environ["EVERYCALL_TOKEN"] = token = deployment.token(project, "admin")
    with tempfile.TemporaryDirectory() as folder:
        written = keep or Path(folder, "written")
        if not written.exists():
            generate(written, runs, upload_url=deployment.url)
        shutil.copytree(written / "outbox", Path(folder, "store", "outbox"))
        shipper = Shipper(f"{folder}/store", Client(deployment.url, token, 120))
        while any(Path(folder, "store", "outbox").iterdir()):
            with suppress(ServerError):
                shipper.ship_all()
    until(lambda: time.sleep(0.5) or not pending(deployment, project), 3600)


def measure_recipes(deployment, server, runs, keep):
    started, used = time.monotonic(), cpu(server)
    fill(deployment, runs, keep)
    cost = f"{time.monotonic() - started:.0f} s, {cpu(server) - used:.0f} s of server CPU"
    [count] = everycall.query("SELECT count(*) AS n FROM calling_contexts", source=deployment.url).rows
    print(f"{count['n']:,} context rows taken in {cost}", flush=True)
    print(f"{'':90}{'wall s':>7}{'CPU s':>7}")
    for sql, params in recipes(deployment.url):
        tries = []
        for _ in range(2):
            started, used = time.monotonic(), cpu(server)
            everycall.query(sql, params, source=deployment.url)
            tries.append((time.monotonic() - started, cpu(server) - used))
        print(f"{' '.join(sql.split())[:88]:90}{min(tries)[0]:7.2f}{min(tries)[1]:7.2f}", flush=True)


def watch_memory(server, peak):
    with suppress(psutil.Error):
        while True:
            peak[0] = max(peak[0], server.memory_info().rss)
            time.sleep(0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", default="2000,4000,8000,16000", help="runs a second, separated by commas")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--runs", type=int, default=2_000_000, help="0 leaves the recipes out")
    parser.add_argument("--keep", type=Path, help="write the large store here, or reuse it")
    parser.add_argument("--real", action="store_true")
    options = parser.parse_args()
    with Deployment(options.real) as deployment:
        server, peak = psutil.Process(deployment.server.process.pid), [0]
        threading.Thread(target=watch_memory, args=(server, peak), daemon=True).start()
        for rate in filter(None, options.rates.split(",")):
            measure_rate(deployment, server, int(rate), options.seconds)
        if options.runs:
            measure_recipes(deployment, server, options.runs, options.keep)
        print(f"The server's peak memory: {peak[0] >> 20:,} MiB")


if __name__ == "__main__":
    main()
