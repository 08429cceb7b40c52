"""List recent runs, newest first.

examples:
  everycall runs
  everycall runs --failed -n 100
"""

import argparse
import sys

from everycall.cli import look
from everycall.cli.look import DIM, RED, Text, duration, number
from everycall.cli.options import add_source, positive
from everycall.cli.run_report import SHORT_ID
from everycall.spelling import counted, moment
from everycall.sql import Session
from everycall.sql.outcome import summarize

HEADINGS = ("RUN", "STARTED (UTC)", "STATUS", ">TIME", ">CALLS", ">ERRORS", ">TOKENS", "ENTRYPOINT")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=positive, default=20, help="how many to list (default: %(default)s)")
    parser.add_argument("--failed", action="store_true", help="only runs that failed or were abandoned")
    add_source(parser)


def main(arguments: argparse.Namespace) -> int:
    chosen = "FROM runs WHERE status IN ('failed', 'abandoned')" if arguments.failed else "FROM runs"
    with Session(arguments.source) as session:
        result = session.query(f"""
            SELECT run_id, started_at, status, duration_ns, total_calls, total_errors, entrypoint,
                   coalesce(input_tokens, 0) + coalesce(output_tokens, 0) AS tokens, requests_without_usage,
                   (SELECT count(*) {chosen}) AS listed
            {chosen} ORDER BY started_at DESC, run_id LIMIT {arguments.n}""")
    style = look.for_stdout()
    cells: list[list[Text | str]] = [
        [
            run["run_id"][: SHORT_ID if style.width else None],
            Text(moment(run["started_at"]), DIM),
            look.status(run["status"]),
            duration(run["duration_ns"]),
            number(run["total_calls"]),
            Text(number(run["total_errors"]), RED),
            number(run["tokens"]) + "+?" * bool(run["requests_without_usage"]),
            run["entrypoint"],
        ]
        for run in result.rows
    ]
    if cells:
        sys.stdout.write(style.draw(look.table(HEADINGS, cells)))
        sys.stdout.flush()
    if not cells:
        print("No run has failed." if arguments.failed else "The store holds no run yet.", file=sys.stderr)
    elif older := result.rows[0]["listed"] - len(cells):
        print(f"{counted(older, 'older run')} not shown; -n lists more.", file=sys.stderr)
    if result.outcome["resultState"] != "complete":
        print(summarize(result.outcome), file=sys.stderr)
        return 1
    return 0
