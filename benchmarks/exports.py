"""Time the exports, whole process, on stores that synthetic_store.py wrote.

python benchmarks/exports.py STORE [STORE ...]
"""

import subprocess
import sys
from pathlib import Path

from harness import EVERYCALL, measure

EXPORTS = {
    "metrics": ["metrics"],
    "metrics, 1 hour": ["metrics", "--since", "1h"],
    "otlp, 1 day": ["otlp", "--since", "1d"],
    "evals, 100 runs": ["evals", "SELECT run_id FROM runs WHERE status = 'failed' LIMIT 100"],
    "otlp, all": ["otlp"],
    "evals, all": ["evals", "SELECT run_id FROM runs"],
}


def export(store, options):
    return measure([EVERYCALL, "export", *options, "--from", store], store.parent, (0, 1), subprocess.DEVNULL)


def main():
    for store in sys.argv[1:]:
        print(store)
        export(Path(store).resolve(), ["otlp", "--since", "1s"])  # builds the index
        for name, options in EXPORTS.items():
            print(f"  {name:16}{export(Path(store).resolve(), options)}", flush=True)


if __name__ == "__main__":
    main()
