"""Run CPython's own regression tests with and without recording, and fail on any difference that is not explained here.

The tests count as the project's code, so every one of their calls is recorded. Name modules to run only those.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

MODULES = """
    generators genexps yield_from asyncgen coroutines exceptions except_star exception_group raise baseexception
    gc finalization weakref threading thread threading_local threadsignals signal code frame context asyncio
"""
# By a pattern of test names: why recording changes the result.
EXPLAINED = {
    "*.test_clear_threads_states_after_fork": "sys._current_frames() lists the child's own writer thread",
    "*.test_context_getset_1": "the context holds one more variable, which carries the run",
    "*.test_context_run_4": "the context holds one more variable, which carries the run",
}


def modules(names):
    """A package's files are run one by one, so that a crash in one hides no other."""
    for name in names:
        spec = find_spec(f"test.test_{name}")
        if spec is None:
            sys.exit(f"This Python has no test.test_{name}. On Debian, install libpython3-testsuite.")
        files = [file for folder in spec.submodule_search_locations or () for file in Path(folder).glob("test_*.py")]
        yield from sorted(f"test_{name}.{file.stem}" for file in files) or [f"test_{name}"]


def results(module, recorded):
    with tempfile.TemporaryDirectory() as folder:
        python = [str(Path(sys.executable).with_name("everycall")), "run"] if recorded else [sys.executable]
        command = [*python, "-m", "test", module, "--timeout=600", f"--junit-xml={folder}/results.xml"]
        done = subprocess.run(command, cwd=folder, env=os.environ | {"EVERYCALL_INCLUDE": "test"}, capture_output=True)
        if not Path(folder, "results.xml").exists() or b"everycall: internal fault" in done.stderr:
            return {module: f"crashed: {done.stderr[-2000:].decode(errors='replace')}"}
        found = {}
        for case in ElementTree.parse(f"{folder}/results.xml").iter("testcase"):
            problems = [part for part in case if part.tag in ("failure", "error")]
            found[case.get("name")] = f"failed: {problems[0].text}" if problems else "passed"
        return found


def differences(module):
    plain, recorded = results(module, False), results(module, True)
    changed = {
        name: outcome
        for name, outcome in recorded.items()
        if (outcome == "passed") != (plain.get(name) == "passed") or outcome.startswith("crashed")
    }
    return len(plain), changed


def main():
    total = explained = unexplained = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for count, changed in pool.map(differences, modules(sys.argv[1:] or MODULES.split())):
            total += count
            for name, outcome in changed.items():
                reason = next((why for pattern, why in EXPLAINED.items() if fnmatchcase(name, pattern)), None)
                print(f"{name}: {reason}" if reason else f"UNEXPLAINED {name} {outcome}", flush=True)
                explained, unexplained = explained + bool(reason), unexplained + (not reason)
    print(f"{total} tests: {explained} differences explained, {unexplained} unexplained")
    return bool(unexplained)


if __name__ == "__main__":
    sys.exit(main())
