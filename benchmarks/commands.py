"""Every command that works on a store, as a whole process, at the usual size and at ten times that.

A service's store has many runs in few processes. A cron job's has one run in each of many, and had upkeep as each one
ended. Each command runs once, in order, on a copy. pages.py times the playground, and hosted.py the server.
"""

import shutil
import subprocess
from contextlib import ExitStack

from figures import print_table
from harness import EVERYCALL, Worker, kept, measure, one_row, project
from queries import COUNT, SMALL_QUERIES, drop_index, store_of
from synthetic_store import generate

RUNS, PROCESSES = 10_000, 1_000
COMMANDS = {
    "first `query`, with no index": ["query", COUNT],
    "`query`: count": ["query", COUNT],
    "`query`: calls by function": ["query", SMALL_QUERIES["counts"]],
    "`query`: a value predicate": ["query", "SELECT count(*) FROM runs WHERE input['plan'] = 'pro'"],
    "`runs`": ["runs"],
    "`show`": ["show"],
    "`export metrics`": ["export", "metrics"],
    "`export otlp`, one tenant": ["export", "otlp", "SELECT run_id FROM runs WHERE tenant = 'tenant-7'"],
    "`export evals`, failed runs": ["export", "evals", "SELECT run_id FROM runs WHERE status = 'failed'"],
    "`feedback`": ["feedback", "{run}", "1"],
    "`run`, a script that does nothing": ["run", "app.py", "calls", "0"],
    "`verify`": ["verify"],
    "`erase`, one tenant": ["erase", "--tenant=tenant-7", "--yes"],
    "`gc`": ["gc"],
    "`skill`": ["skill"],
}


def short_processes(count):
    return kept(f"{count}-processes", lambda folder: generate(folder, count, runs_per_process=1, upkept=True))


def time_commands(store):
    with project("loops") as folder, ExitStack() as stack:
        shutil.copytree(store, folder / ".everycall")
        [run] = one_row(folder, "SELECT min(run_id) FROM runs")
        drop_index(folder / ".everycall")

        def timed(*arguments):
            usage = measure([EVERYCALL, *arguments], folder, output=subprocess.DEVNULL)
            return f"{usage.wall:.2f} s, {usage.mebibytes:.0f} MiB"

        cells = [timed(*(word.format(run=run) for word in words)) for words in COMMANDS.values()]
        (folder / "live.py").write_text("import everycall, sys\nfor _ in sys.stdin: print(+everycall.flush(), flush=1)")
        Worker(stack, [EVERYCALL, "run", "live.py"], folder).batch()
        return [*cells, timed("dump")]


def main():
    stores = {f"{runs:,} runs": store_of(runs) for runs in (RUNS, 10 * RUNS)}
    stores |= {f"{count:,} processes": short_processes(count) for count in (PROCESSES, 10 * PROCESSES)}
    time_commands(store_of(100))  # fills the bytecode caches
    columns = [time_commands(store) for store in stores.values()]
    print_table(["Command", *stores], zip([*COMMANDS, "`dump`"], *columns, strict=True))


if __name__ == "__main__":
    main()
