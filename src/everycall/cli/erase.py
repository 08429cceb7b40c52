"""Erase runs for good: their facts, their feedback, their events in dumps, and the values that nothing else uses.

It first says what it will remove. If it is interrupted, the runs stay hidden and the next upkeep finishes the job.

examples:
  everycall erase --subject user-1842
  everycall erase --tenant acme --yes
  everycall erase --where "feature = 'import' AND started_at < '2026-03-01'"
"""

import argparse
import sys
import time
from datetime import UTC, datetime

from everycall.cli import store_option
from everycall.cli.look import counted, moment
from everycall.evidence import tombstones
from everycall.store import erasure, exports, maintenance, snapshot


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--tenant", type=_not_blank, help="every run that was ever tagged with this tenant")
    which.add_argument("--subject", type=_not_blank, help="every run that was ever tagged with this subject")
    which.add_argument("--where", type=_not_blank, metavar="SQL", help="the rows of `runs` that meet this condition")
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    store_option.add(parser)


def main(arguments: argparse.Namespace) -> int:
    with store_option.opened(arguments) as directory:
        selection, complete = _select(directory, arguments)
        print(f"This erases {counted(len(selection.run_ids), 'run')}, with feedback, dump events and unshared values.")
        _say_what_is_out_of_reach(directory, selection, complete)
        if not arguments.yes and not _confirmed():
            print("Nothing was erased. Add --yes to go ahead.")
            return 1
        with maintenance.exclusive(directory) as work:
            erasure.begin(work, selection)
            records = [
                erasure.finish(work, each, erasure.WRITER_PATIENCE_SECONDS) for each in tombstones.pending(directory)
            ]
    if None in records or (record := records[-1]) is None:
        print(
            "The runs are hidden, but a recording process has not let go of them; it may be stopped or stuck. "
            "The erasure finishes by itself once it has, or with `everycall gc`."
        )
        return 1
    print(
        f"Erased {counted(record.runs, 'run')} and verified that nothing of them is left. Record: {record.erasure_id}"
    )
    return 0 if complete else 1


def _select(directory: str, arguments: argparse.Namespace) -> tuple[erasure.Selection, bool]:
    """The runs, and whether every run could be examined."""
    if arguments.where is None:
        by = "subject" if arguments.tenant is None else "tenant"
        with snapshot.take(directory) as view:
            return erasure.select(view, by, getattr(arguments, by)), not view.damage
    from everycall.sql import query

    result = query(f"SELECT run_id FROM runs WHERE {arguments.where}", source=directory)
    run_ids = {row["run_id"] for row in result.rows}
    return erasure.Selection("condition", [], run_ids, 0, time.time_ns()), result.outcome["resultState"] == "complete"


def _say_what_is_out_of_reach(directory: str, selection: erasure.Selection, complete: bool) -> None:
    if selection.untagged_runs:
        print(f"Out of reach: {counted(selection.untagged_runs, 'run')} with no {selection.by} tag.")
    if not complete:
        print("Out of reach: runs that could not be examined, because a file is damaged or a value is unavailable.")
    for export in exports.holding(directory, selection.run_ids):
        when = moment(datetime.fromtimestamp(export.exported_at / 1e9, UTC))
        print(f"Out of reach: the {export.kind} export of {when} UTC to {export.destination!r} holds some of them.")


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        return False
    try:
        return input("Erase them? This cannot be undone. [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _not_blank(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text
