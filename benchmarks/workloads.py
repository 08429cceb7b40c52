"""How much whole programs slow down, beside cProfile.

    python benchmarks/workloads.py [NAME ...]

The variants stay up and take turns at batches, each ending in a flush. A figure is the median of the whole-process CPU
time that a batch adds to the plain one of its round. Start-up and exit are stated apart.
"""

import shutil
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from figures import Figure, print_table
from harness import LAUNCHERS, Worker, least_cpu, one_row, paired_batches, project, take_turns
from sink import Sink

# What each is, and the package that is copied in to be project code.
WORKLOADS = {
    "parser": ("Lark parses JSON, as project code", "lark"),
    "templates": ("Jinja compiles and renders, as project code", "jinja2"),
    "async_library": ("AnyIO streams and locks, as project code", "anyio"),
    "web_service": ("FastAPI service, its client included", None),
    "streaming_agent": ("streaming agent on the OpenAI SDK", None),
    "tasks": ("10,000 concurrent tasks", None),
    "threads": ("32 threads", None),
    "exceptions": ("every other call raises twice", None),
    "libraries": ("time spent in libraries", None),
}
ROUNDS, ROUNDS_TO_TELL_ONE_PERCENT = 11, 41


def slowdown(name, sink):
    title, package = WORKLOADS[name]
    rounds, target = (ROUNDS_TO_TELL_ONE_PERCENT, 1) if name == "libraries" else (ROUNDS, None)
    with project("workloads") as folder:
        if package:
            shutil.copytree(Path(find_spec(package).origin).parent, folder / package)
        with ExitStack() as stack:
            workers = {
                tool: Worker(stack, [*launcher, "app.py", name, sink.url], folder)
                for tool, launcher in LAUNCHERS.items()
            }
            paired_batches(workers, 1)
            plain, added = paired_batches(workers, rounds)
        own = f"{package or 'app'}.%"
        [calls] = one_row(folder, f"SELECT sum(calls_started) FROM calling_contexts WHERE fqn LIKE '{own}'")
    assert calls > rounds, f"{name} was not recorded"
    ours, theirs = (100 * added[tool] / plain for tool in ("everycall", "cProfile"))
    figure = Figure(title, ours, "%", {"cProfile": theirs}, at_most=target)
    return title, f"{plain * 1e3:.0f} ms", f"{calls // (rounds + 1):,}", *figure.cells()[1:]


def start_and_exit():
    with project("workloads") as folder:
        usages = take_turns({tool: [*each, "app.py", "libraries"] for tool, each in LAUNCHERS.items()}, folder, 7)
    plain = least_cpu(usages.pop("plain"))
    return ", ".join(f"{tool} {(least_cpu(each) - plain) * 1e3:.0f} ms" for tool, each in usages.items())


def main():
    sink = Sink()
    header = "Workload", "Plain batch", "Calls in it", "everycall adds", "Other adds", "Ratio", "Target", "Result"
    print_table(header, [slowdown(name, sink) for name in sys.argv[1:] or WORKLOADS])
    print(f"\nCPU added once, at start and exit: {start_and_exit()}")


if __name__ == "__main__":
    main()
