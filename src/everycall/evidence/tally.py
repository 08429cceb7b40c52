"""What all processes have added to the store since upkeep last measured it, so that upkeep need not look."""

import os
from array import array

from everycall.evidence import layout


def add(directory: str, size: int) -> None:
    descriptor = layout.private(f"{directory}/{layout.TALLY}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(descriptor, array("I", [size]))
    finally:
        os.close(descriptor)


def read(directory: str) -> array[int]:
    """The size of each addition."""
    try:
        data = layout.read(f"{directory}/{layout.TALLY}")
    except FileNotFoundError:
        data = b""
    return array("I", data[: len(data) & ~3])


def clear(directory: str) -> None:
    layout.remove(f"{directory}/{layout.TALLY}")
