"""Take uploads, and serve SQL and the playground's pages to a team.

With no settings it keeps everything in one folder. EVERYCALL_DATABASE_URL, EVERYCALL_STORAGE_URL and
EVERYCALL_CLICKHOUSE_URL move that to PostgreSQL, S3 and ClickHouse. Nobody is let in until `everycall admin`
has made a project and a token.

examples:
  everycall serve
  everycall serve --host 0.0.0.0 --port 8080 --data /var/lib/everycall
"""

import argparse
import errno
import socket
from pathlib import Path

from everycall import settings
from everycall.cli.options import needing
from everycall.errors import EverycallError

LOOPBACK = "127.0.0.1"
USUAL_PORT = 4748


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default=LOOPBACK, help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=port, default=USUAL_PORT, metavar="N", help="(default: %(default)s)")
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
        listen(arguments.host, arguments.port) as listener,
        Services(settings.load(), arguments.data) as services,
    ):
        serve(services, listener)
    return 0


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, which is a number up to 65535")
    return int(text)


def listen(host: str, number: int, *, or_any: bool = False) -> socket.socket:
    try:
        return socket.create_server((host, number), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if or_any and error.errno == errno.EADDRINUSE:
            return listen(host, 0)
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise EverycallError(f"Cannot listen on port {number}: {reason}. Choose another with --port.") from None
