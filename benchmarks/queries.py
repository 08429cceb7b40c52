"""How long `everycall query` takes as a whole process: on a small store, and for every recipe over a large one.

    python benchmarks/queries.py [--runs 1000000] [--keep DIRECTORY]

Each time is the least wall time of three, with the CPU time of that try.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from synthetic_store import generate

import everycall

EVERYCALL = str(Path(sys.executable).with_name("everycall"))
RECIPES = Path(__file__).parents[1] / "docs" / "recipes.md"
COUNT = "SELECT count(*) FROM runs"


def timed(*arguments, tries=3):
    # An installed package has its bytecode, so ours must be allowed to.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times = []
    for _ in range(tries):
        cpu, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        done = subprocess.run([EVERYCALL, *arguments], env=environment, capture_output=True, text=True, check=False)
        if done.returncode > 1 or "Traceback" in done.stderr:
            raise SystemExit(f"{arguments}: {done.stderr}")
        times.append((time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu))
    return min(times)


def report(work, times):
    print(f"{' '.join(work.split())[:88]:90}{times[0]:7.2f}{times[1]:7.2f}", flush=True)


def query_arguments(store, sql, known):
    params = [f"--param={name}={known[name]}" for name in set(re.findall(r"(?<!:):([a-z_]+)", sql))]
    return "query", f"--from={store}", *params, sql


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="make the large store here, or reuse it")
    options = parser.parse_args()
    print(f"{'':90}{'wall s':>7}{'CPU s':>7}")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), options.keep or Path(folder, "large")
        generate(small, 100)
        report(f"100 runs: {COUNT}", timed(*query_arguments(small, COUNT, {})))
        report("100 runs: calling_contexts", timed(*query_arguments(small, "SELECT * FROM calling_contexts", {})))
        report("100 runs: everycall show", timed("show", f"--from={small}"))
        if not large.exists():
            generate(large, options.runs)
            first = timed(*query_arguments(large, COUNT, {}), tries=1)
            report(f"{options.runs:,} runs: the first query, which builds the index", first)
        [dump] = everycall.query("SELECT run_id, dump_id FROM tape_dumps LIMIT 1", source=large).rows
        known = {"run": dump["run_id"], "dump": dump["dump_id"], "since": "2000-01-01", "function": "app.classify"}
        report("everycall runs", timed("runs", f"--from={large}"))
        report("everycall show", timed("show", f"--from={large}"))
        for sql in re.findall(r"```sql\n(.*?)```", RECIPES.read_text(), re.DOTALL):
            report(sql, timed(*query_arguments(large, sql, known | {"text": "order 7"})))


if __name__ == "__main__":
    main()
