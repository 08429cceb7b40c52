"""Rate a run. Feedback is only ever added to, and may come at any time after the run.

examples:
  everycall feedback b7e2 1
  everycall feedback b7e2 -1 --comment "wrong city"
  everycall feedback b7e2 0.8 --name faithfulness --id eval-17-b7e2
"""

import argparse

import msgspec

from everycall import installs
from everycall.cli.options import add_source
from everycall.settings import load
from everycall.spool.feedback import RUN_ID_LENGTH, Rating, run_id_or_start, store_rating
from everycall.spool.upload.messages import FeedbackRequest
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
    run_id = run_id_or_start(arguments.run) if installs.is_recorder_only() else ""
    if len(run_id) < RUN_ID_LENGTH:
        installs.require_full("Finding a run by the start of its id")
        from everycall.reports.runs import find_run
        from everycall.sql import Session

        with Session(store) as session:
            run_id = find_run(session, arguments.run)
    rating = Rating(run_id, arguments.rating, arguments.comment, arguments.name, arguments.id)
    if remote:
        _post(store, rating)
    else:
        store_rating(rating, load(store=store))
    print(f"Rated run {run_id}.")
    return 0


def _post(url: str, rating: Rating) -> None:
    from everycall.sql.remote import connect

    comment = rating.comment and rating.comment.encode(errors="replace").decode()
    request = FeedbackRequest(rating.run_id, rating.rating, comment, rating.name, rating.id)
    connect(url).post("/v1/feedback", msgspec.json.encode(request))
