"""The CPU time added to a call, a yield and an await, beside cProfile and beside empty compiled callbacks.

    python benchmarks/calls.py [--rounds 7]

The variants take turns, each in a process of its own, and each keeps its least whole-process CPU time.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
EVERYCALL = str(Path(sys.executable).with_name("everycall"))
PROGRAM = """
import asyncio, json, sys, time

def leaf(n): return n
def branch(n): return leaf(n) + leaf(n)
def numbers(count):
    for n in range(count): yield n
def fails(n): raise ValueError(n)
async def inner(count):
    for _ in range(count): await asyncio.sleep(0)
async def middle(count): await inner(count)
async def outer(count): await middle(count)
async def spawner(count):
    for _ in range(count): await asyncio.create_task(inner(0))

def calls(count):
    for n in range(count // 3): branch(n)
def yields(count):
    for _ in numbers(count): pass
def generators(count):
    for _ in range(count):
        for _ in numbers(1): pass
def errors(count):
    for n in range(count):
        try: fails(n)
        except ValueError: pass

run = asyncio.new_event_loop().run_until_complete
WORK = {
    "call": (calls, 300_000),
    "yield": (yields, 300_000),
    "generator of one item": (generators, 50_000),
    "handled error": (errors, 30_000),
    "await, three deep": (lambda count: run(outer(count)), 5_000),
    "task": (lambda count: run(spawner(count)), 2_000),
}
if sys.argv[1:] == ["empty"]:
    import empty_callbacks
    empty_callbacks.enable([leaf, branch, numbers, fails, inner, middle, outer, spawner])

def lap(work, count):
    start = time.process_time_ns()
    work(count)
    return (time.process_time_ns() - start) / count

print(json.dumps({name: min(lap(*work) for _ in range(9)) for name, work in WORK.items()}))
"""
VARIANTS = {
    "plain": [sys.executable, "app.py"],
    "empty": [sys.executable, "app.py", "empty"],
    "cProfile": [sys.executable, "-m", "cProfile", "-o", "profile.out", "app.py"],
    "everycall": [EVERYCALL, "run", "app.py"],
}


def measure(rounds):
    best = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(PROGRAM)
        shutil.copy(HERE / "empty_callbacks.py", folder)
        build = [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "-q", "empty_callbacks.py"]
        subprocess.run(build, cwd=folder, check=True, capture_output=True)
        for _ in range(rounds):
            for variant, command in VARIANTS.items():
                for work, ns in json.loads(subprocess.check_output(command, cwd=folder)).items():
                    times = best.setdefault(work, {})
                    times[variant] = min(times.get(variant, ns), ns)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    print(f"Added ns, Python {sys.version.split()[0]}")
    print(f"{'':24}{'everycall':>10}{'cProfile':>10}{'empty':>8}{'/cProfile':>11}{'/empty':>8}")
    for work, times in measure(parser.parse_args().rounds).items():
        ours, theirs, floor = (times[variant] - times["plain"] for variant in ("everycall", "cProfile", "empty"))
        print(f"{work:24}{ours:10.0f}{theirs:10.0f}{floor:8.0f}{ours / theirs:11.2f}{ours / max(floor, 1):8.1f}")


if __name__ == "__main__":
    main()
