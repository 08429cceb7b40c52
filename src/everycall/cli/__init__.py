"""The `everycall` command. Each subcommand is a module with `configure(parser)` and `main(arguments)`."""

import argparse
import importlib
import signal
import sys

from everycall import __version__
from everycall.errors import EverycallError

COMMANDS = {
    "run": "record a script, a module or a command",
    "runs": "list recent runs",
    "show": "print one run's call tree and errors",
    "query": "answer a SQL query",
    "playground": "browse the store in a web page",
    "dump": "ask live processes to save their tape now",
    "feedback": "rate a run",
    "verify": "check every file of the store",
    "gc": "apply retention now, and keep each value once",
    "erase": "erase the runs of a tenant, a subject or a condition",
    "export": "write traces, an evaluation set or metrics for another tool",
    "skill": "print or install the skill file for coding agents",
    "mcp": "serve the record to a coding agent over MCP",
    "upload": "send what the store still owes to the server",
    "serve": "take uploads, and serve SQL and the pages to a team",
    "admin": "manage a server's projects and tokens",
}
INTERRUPTED = 128 + signal.SIGINT


def main() -> int:
    parser = argparse.ArgumentParser(prog="everycall", description="Record a Python program and query it in SQL.")
    parser.add_argument("--version", action="version", version=f"everycall {__version__}")
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter)
        # Only the chosen command is imported, so `run` never pays for the query engine.
        if sys.argv[1:2] == [name]:
            command = importlib.import_module(f"{__name__}.{name}")
            subparser.description = command.__doc__
            command.configure(subparser)
    arguments = parser.parse_args()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        return int(command.main(arguments))
    except EverycallError as error:
        print(f"everycall: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
