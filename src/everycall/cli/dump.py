"""Ask every process that is recording to save its tape now, and list the dumps.

A process answers even while its own threads are stuck waiting. Read a dump with:
  everycall query "SELECT at, fqn, event, status FROM tape_events WHERE dump_id = 'ID' ORDER BY seq"
"""

import argparse
import sys
import time
from datetime import UTC, datetime

from everycall.cli.options import add_store
from everycall.evidence import signals
from everycall.sql import Session
from everycall.store.location import locate
from everycall.store.reading import snapshot

LONGEST_WAIT_SECONDS = 5
POLL_SECONDS = 0.2
ANSWERS = """
    SELECT pid, max(dump_id) AS dump_id, max(event_count) AS event_count
    FROM processes
    LEFT JOIN (SELECT * FROM tape_dumps WHERE trigger = 'manual' AND ended_at >= :asked_at) AS dumps USING (session_id)
    WHERE alive GROUP BY session_id, pid ORDER BY pid"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)


def main(arguments: argparse.Namespace) -> int:
    store = locate(arguments.source)
    asked_at = datetime.now(UTC)

    def answers() -> list[dict[str, object]]:
        with Session(store) as session:
            return session.query(ANSWERS, {"asked_at": asked_at}, internal=True).rows

    # The signal goes before any query, which on a large store may first have an index to build.
    with snapshot.take(store) as now:
        recording = bool(now.live_sessions)
    if not recording:
        print(f"everycall: No process is recording to {store}. Start one with `everycall run`.", file=sys.stderr)
        return 1
    signals.send(store, signals.DUMP)
    rows = answers()
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while not (rows and all(row["dump_id"] for row in rows)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        rows = answers()
    for row in rows:
        if row["dump_id"]:
            print(f"process {row['pid']}: {row['dump_id']} ({row['event_count']:,} events)")
        else:
            print(
                f"everycall: Process {row['pid']} saved no dump in {LONGEST_WAIT_SECONDS} s. It is over its limit "
                "(dump_interval, dumps_per_hour), stopped, or in C code that holds the GIL.",
                file=sys.stderr,
            )
    return 0 if rows and all(row["dump_id"] for row in rows) else 1
