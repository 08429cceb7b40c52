"""Rate a run. Feedback is only ever added to, and may come at any time after the run.

examples:
  everycall feedback b7e2 1
  everycall feedback b7e2 -1 --comment "wrong city"
  everycall feedback b7e2 0.8 --name faithfulness --id eval-17-b7e2
"""

import argparse

from everycall import ratings
from everycall.settings import load
from everycall.sql import Session
from everycall.sql.run_ids import find_run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, or the start of one")
    parser.add_argument("rating", metavar="RATING", type=float, help="from -1 (bad) to 1 (good)")
    parser.add_argument("--comment", metavar="TEXT")
    parser.add_argument("--name", default="user", help="who rates, such as an evaluation (default: %(default)s)")
    parser.add_argument("--id", help="of several with one id, only the first counts")


def main(arguments: argparse.Namespace) -> int:
    settings = load()
    with Session(settings.store) as session:
        run_id = find_run(session, arguments.run)
    ratings.add(settings, run_id, arguments.rating, arguments.comment, arguments.name, arguments.id)
    print(f"Rated run {run_id}.")
    return 0
