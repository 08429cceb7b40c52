"""Take uploads, and serve SQL and the playground's pages to a team.

With no settings it keeps everything in one folder. EVERYCALL_DATABASE_URL, EVERYCALL_STORAGE_URL and
EVERYCALL_CLICKHOUSE_URL move that to PostgreSQL, S3 and ClickHouse. Nobody is let in until `everycall admin`
has made a project and a token.

examples:
  everycall serve
  everycall serve --host 0.0.0.0 --port 8080 --data /var/lib/everycall
"""

import argparse
from pathlib import Path

from everycall import settings
from everycall.cli import listening
from everycall.cli.extras import needing

USUAL_PORT = 4748


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default=listening.LOOPBACK, help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=listening.port, default=USUAL_PORT, metavar="N", help="(default: %(default)s)")
    add_data(parser)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(".everycall-server"),
        metavar="DIR",
        help="the folder for each service that has no URL (default: %(default)s)",
    )


def main(arguments: argparse.Namespace) -> int:
    with needing("server"):
        from everycall.hosted.server import serve
        from everycall.hosted.services import Services

    with (
        listening.listen(arguments.host, arguments.port) as listener,
        Services(settings.load(), arguments.data) as services,
    ):
        serve(services, listener)
    return 0
