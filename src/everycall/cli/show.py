"""Print one run: its call tree with counts and times, its error, and its model requests.

examples:
  everycall show              the run that started last
  everycall show b7e2         the run whose id starts with b7e2
"""

import argparse
import sys

from everycall.cli import look
from everycall.cli.options import add_source, positive
from everycall.cli.run_report import TREE_ROWS, run_report
from everycall.sql import Session


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="a run's id, or the start of one")
    parser.add_argument(
        "--rows", type=positive, default=TREE_ROWS, metavar="N", help="the most contexts to show (default: %(default)s)"
    )
    add_source(parser)


def main(arguments: argparse.Namespace) -> int:
    with Session(arguments.source) as session:
        sys.stdout.write(run_report(session, arguments.run, look.for_stdout(), arguments.rows))
    return 0
