"""Requests to every live process: one byte each, appended to a file that the processes watch."""

import os

from everycall.evidence import layout, owner

DUMP, ERASE = b"d", b"e"


def send(directory: str, signal: bytes) -> int:
    """Return the file's new length, which a process that has acted on the signal puts in its journal's header."""
    with (
        owner.Acting(directory),
        open(f"{directory}/{layout.SIGNALS}", "ab", buffering=0, opener=layout.private) as stream,
    ):
        stream.write(signal)
        return stream.tell()


def length(directory: str) -> int:
    try:
        return os.stat(f"{directory}/{layout.SIGNALS}").st_size
    except FileNotFoundError:
        return 0


def since(directory: str, offset: int) -> bytes:
    return layout.read(f"{directory}/{layout.SIGNALS}")[offset:] if length(directory) > offset else b""
