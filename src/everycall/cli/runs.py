"""List recent runs, newest first.

examples:
  everycall runs
  everycall runs --failed -n 100
"""

import argparse
import sys

from everycall.cli import terminal
from everycall.cli.options import add_source, positive
from everycall.cli.terminal import DIM, RED, Span, duration, number
from everycall.reports import Reader, runs
from everycall.spelling import counted, moment
from everycall.sql import Session
from everycall.sql.outcome import summarize

HEADINGS = ("RUN", "STARTED (UTC)", "STATUS", ">TIME", ">CALLS", ">ERRORS", ">TOKENS", "ENTRYPOINT")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=positive, default=20, help="how many to list (default: %(default)s)")
    parser.add_argument("--failed", action="store_true", help="only runs that failed or were abandoned")
    add_source(parser)


def main(arguments: argparse.Namespace) -> int:
    chosen = runs.RunFilter({"status": ["failed", "abandoned"]} if arguments.failed else {})
    with Session(arguments.source) as session:
        listed = runs.newest(Reader(session), chosen, arguments.n, brief=True)
    output = terminal.for_stdout()
    cells: list[list[Span | str]] = [
        [
            run["run_id"][: terminal.SHORT_ID if output.width else None],
            Span(moment(run["started_at"]), DIM),
            terminal.status(run["status"]),
            duration(run["duration_ns"]),
            number(run["total_calls"]),
            Span(number(run["total_errors"]), RED),
            number(run["tokens"]) + "+?" * bool(run["requests_without_usage"]),
            run["entrypoint"],
        ]
        for run in listed.rows
    ]
    print(output.draw(terminal.table(HEADINGS, cells)), end="", flush=True)
    if not cells:
        print("No run has failed." if arguments.failed else "The store holds no run yet.", file=sys.stderr)
    elif listed.hidden:
        print(f"{counted(listed.hidden, 'older run')} not shown; -n lists more.", file=sys.stderr)
    if listed.outcome["resultState"] != "complete":
        print(summarize(listed.outcome), file=sys.stderr)
        return 1
    return 0
