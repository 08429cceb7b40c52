"""What all processes have added to the store since upkeep last measured it, so that upkeep need not look."""

from array import array

from everycall.evidence import layout


def add(directory: str, size: int) -> None:
    """An addition that cannot be noted is found when upkeep next measures."""
    try:
        with open(f"{directory}/{layout.TALLY}", "ab", buffering=0, opener=layout.private) as file:
            file.write(array("I", [size]))
    except OSError:
        pass


def read(directory: str) -> array[int]:
    """The size of each addition."""
    try:
        data = layout.read(f"{directory}/{layout.TALLY}")
    except FileNotFoundError:
        data = b""
    return array("I", data[: len(data) & ~3])


def clear(directory: str) -> None:
    layout.remove(f"{directory}/{layout.TALLY}")
