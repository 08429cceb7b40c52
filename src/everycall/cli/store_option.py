"""`--from DIR`, for the commands that work only on a local store."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from everycall.evidence.frames import StoreError
from everycall.store import snapshot
from everycall.store.location import locate


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--from", dest="source", metavar="DIR", help="the store (default: this project's)")


@contextmanager
def opened(arguments: argparse.Namespace) -> Iterator[str]:
    """The store's directory. What the system refuses inside the block becomes a message."""
    directory = snapshot.require(locate(arguments.source))
    try:
        yield directory
    except OSError as error:
        raise StoreError(
            f"The store at {directory} cannot be changed: {error.strerror}. It is still whole. "
            "Free some disk space, or run this as the user who recorded it, and try again."
        ) from None
