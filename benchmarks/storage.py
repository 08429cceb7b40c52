"""What the store costs: writing and sealing, loading nodes, opening, upkeep and erasure.

python benchmarks/storage.py [RUNS] [PROCESSES]
"""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import made_up

from everycall.evidence import limits
from everycall.evidence.facts import Call, Context, Run
from everycall.store.maintenance import erasure, transactions, upkeep
from everycall.store.reading import snapshot

FLUSH = 2_500


def show(label, figure):
    print(f"{label:<58}{figure:>16}", flush=True)


@contextmanager
def timed(label):
    started = time.process_time()
    yield
    show(label, f"{(time.process_time() - started) * 1e3:,.1f} ms")


def flush(writer, first):
    """One run is a Run, two Contexts, a Call and two small nodes."""
    facts, nodes = {Run: [], Context: [], Call: []}, []
    for number in range(first, first + FLUSH):
        run_id, generation = writer.id(f"{number:08x}"), writer.spool.generation
        pair = made_up.node(b'{"order":%d,"note":"a small argument"}' % number), made_up.node(b'{"total":%d}' % number)
        values = {
            "input_state": "available",
            "input_cid": pair[0][0],
            "output_state": "available",
            "output_cid": pair[1][0],
        }
        run = made_up.run(run_id, generation=generation, subject=f"user {number % 1000}", **values)
        call = made_up.call(run_id, pair[0][0], number, generation)
        contexts = [made_up.context(run_id, node) for node in (1, 2)]
        call.return_state, call.return_cid = "available", pair[1][0]
        run.duration_ns = call.duration_ns = contexts[0].inclusive_ns = 900 + number * 7919 % 5000
        facts[Run].append(run)
        facts[Call].append(call)
        facts[Context] += contexts
        nodes += pair
    return facts, nodes


def many_runs(store, runs):
    spent, upkept, cids = [], 0, []
    with made_up.Writer(store) as writer:
        writer.job("main", status="running")
        for first in range(0, runs, FLUSH):
            facts, nodes = flush(writer, first)
            cids += [cid for cid, _ in nodes[: 400_000 - len(cids)]]
            started = time.process_time()
            writer.spool.append(facts, {}, nodes)
            sealed = writer.spool.tick()
            spent.append(time.process_time() - started)
            if sealed:
                upkeep.upkeep(writer.settings)
                upkept += time.process_time() - started - spent[-1]
    show(f"append and seal, per run, over {runs:,}", f"{sum(spent) / runs * 1e6:.2f} µs")
    show("upkeep meanwhile, per run", f"{upkept / runs * 1e6:.2f} µs")
    show("disk per run", f"{made_up.size(store) / runs:.0f} bytes")
    with timed("open"), snapshot.take(store) as view:
        view.tail()
    with timed("load one node"), snapshot.take(store) as view:
        view.load_nodes(cids[-1:])
    with snapshot.take(store) as view:
        started = time.process_time()
        assert all(isinstance(node, bytes) for node in view.load_nodes(cids).values())
        show("load nodes", f"{len(cids) / (time.process_time() - started):,.0f} /s")
    smaller = made_up.settings(store, max_store_size=made_up.size(store) * 3 // 4)
    limits.update(smaller.store, smaller.given_limits)
    turns = []
    while made_up.size(store) > smaller.max_store_size:
        started = time.process_time()
        upkeep.upkeep(smaller)
        turns.append(time.process_time() - started)
    show(f"trim by a quarter: longest of {len(turns)} turns", f"{max(turns) * 1e3:,.0f} ms")
    show("trim by a quarter: all turns", f"{sum(turns) * 1e3:,.0f} ms")
    with timed("erase one subject, who is in every segment"):
        with snapshot.take(store) as view:
            selection = erasure.select(view, "subject", "user 7")
        with transactions.exclusive(str(store)) as work:
            assert erasure.finish(work, erasure.begin(work, selection)).runs == len(range(7, runs, 1000))
    with timed("gc"):
        made_up.gc(store, max_store_size="2GiB")  # or it would trim to the smaller one


def many_processes(store, processes):
    started = time.process_time()
    for number in range(processes):
        with made_up.Writer(store, os.urandom(8).hex()) as writer:
            writer.job("job", f"text {number}")
        upkeep.upkeep(writer.settings, exiting=True)
    show(
        f"open, write, seal and upkeep, per process, over {processes:,}",
        f"{(time.process_time() - started) / processes * 1e3:.2f} ms",
    )
    show("disk per process", f"{made_up.size(store) / processes:.0f} bytes")
    with timed("open and read every run"), snapshot.take(store) as view:
        assert len(made_up.rows(view, Run)) == processes
    show("files", f"{len(view.files):,}")


def main(runs=1_000_000, processes=10_000):
    with tempfile.TemporaryDirectory() as folder:
        many_runs(Path(folder, "runs"), runs)
        many_processes(Path(folder, "processes"), processes)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
