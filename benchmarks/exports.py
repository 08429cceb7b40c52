"""Time the exports, whole process, on stores that synthetic_store.py wrote.

python benchmarks/exports.py STORE [STORE ...]
"""

import os
import subprocess
import sys

EXPORTS = {
    "metrics": ["metrics"],
    "metrics, 1 hour": ["metrics", "--since", "1h"],
    "otlp, 1 day": ["otlp", "--since", "1d"],
    "evals, 100 runs": ["evals", "SELECT run_id FROM runs WHERE status = 'failed' LIMIT 100"],
    "otlp, all": ["otlp"],
    "evals, all": ["evals", "SELECT run_id FROM runs"],
}


def measure(store, options):
    command = [sys.executable, "-m", "everycall", "export", *options, "--from", store]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
        _, _, usage = os.wait4(process.pid, 0)
    mebibytes = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return usage.ru_utime + usage.ru_stime, mebibytes, said.partition(" to standard")[0].strip()


def main():
    for store in sys.argv[1:]:
        print(store)
        measure(store, ["otlp", "--since", "1s"])  # builds the index
        for name, options in EXPORTS.items():
            print("  {:16} {:6.1f} s CPU {:6,} MiB  {}".format(name, *measure(store, options)), flush=True)


if __name__ == "__main__":
    main()
