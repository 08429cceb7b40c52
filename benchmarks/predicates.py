"""How fast SQL reads values from a store, and what a small query costs as a whole process.

    python benchmarks/predicates.py [RUNS]

Every run of the made-up store has different arguments, so each one is loaded. Times are CPU, the least of a few tries.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import synthetic_store

import everycall

QUERIES = {
    "equality on a path": "SELECT count(*) FROM runs WHERE input['plan'] = 'pro'",
    "LIKE on a path": "SELECT count(*) FROM runs WHERE input['question'] LIKE '%order 7%'",
    "search of all text": "SELECT count(*) FROM runs WHERE value_text(input) LIKE '%order 7%'",
    "grouping by a path": "SELECT input['plan'], count(*) FROM runs GROUP BY 1",
    "the latest 20": "SELECT args FROM retained_calls ORDER BY started_at DESC LIMIT 20",
}
SMALL_QUERIES = {
    "counts": "SELECT fqn, sum(calls_started) FROM calling_contexts GROUP BY fqn",
    "values": "SELECT args FROM retained_calls WHERE args['plan'] = 'pro' LIMIT 20",
}


def in_process(sql, store):
    started = time.process_time()
    reads = everycall.query(sql, source=store).outcome["valueEvaluations"]["attempted"]
    return time.process_time() - started, reads


def whole_process(sql, store):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [Path(sys.executable).with_name("everycall"), "query", "--from", store, sql]
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(runs=200_000):
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        synthetic_store.generate(small, 100)
        synthetic_store.generate(large, runs)
        print(f"{f'over {runs:,} runs':<22}{'seconds':>9}{'values':>10}{'values/s':>11}")
        for name, sql in QUERIES.items():
            seconds, reads = min(in_process(sql, large) for _ in range(3))
            rate = f"{reads / seconds:>11,.0f}" if reads >= runs else ""
            print(f"{name:<22}{seconds:>9.2f}{reads:>10,}{rate}")
        print(f"\n{'whole process, 100 runs':<24}{'seconds':>7}")
        for name, sql in SMALL_QUERIES.items():
            print(f"{name:<22}{min(whole_process(sql, small) for _ in range(5)):>9.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
