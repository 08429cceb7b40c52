"""Rate a run. Feedback is only ever added to, and may come at any time after the run.

examples:
  everycall feedback b7e2 1
  everycall feedback b7e2 -1 --comment "wrong city"
  everycall feedback b7e2 0.8 --name faithfulness --id eval-17-b7e2
"""

import argparse

from everycall import installs, ratings
from everycall.cli.options import add_source
from everycall.settings import load
from everycall.store.location import is_server, locate


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, or the start of one")
    parser.add_argument("rating", metavar="RATING", type=float, help="from -1 (bad) to 1 (good)")
    parser.add_argument("--comment", metavar="TEXT")
    parser.add_argument("--name", default="user", help="who rates, such as an evaluation (default: %(default)s)")
    parser.add_argument("--id", help="of several with one id, only the first counts")
    add_source(parser)


def main(arguments: argparse.Namespace) -> int:
    remote = is_server(arguments.source)
    store = arguments.source if remote else locate(arguments.source)
    if remote:
        installs.require_full("`everycall feedback --from URL`")
    run_id = (ratings.whole_run_id if installs.is_recorder_only() else ratings.looked_up)(arguments.run, store)
    given = run_id, arguments.rating, arguments.comment, arguments.name, arguments.id
    if remote:
        ratings.post(store, *given)
    else:
        ratings.add(load(store=store), *given)
    print(f"Rated run {run_id}.")
    return 0
