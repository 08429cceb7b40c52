"""What the last upkeep found, kept so that any process can tell at a glance whether another is due."""

import msgspec

from everycall.evidence import documents, layout


class Schedule(msgspec.Struct, array_like=True):
    measured_at: int = 0  # 0 while work is left over
    sealed_bytes: int = 0


def read(directory: str) -> Schedule:
    return load(directory, layout.SCHEDULE, Schedule) or Schedule()


def load[D: msgspec.Struct](directory: str, name: str, shape: type[D]) -> D | None:
    """A note that upkeep left for itself. Without it, work is repeated and nothing is lost."""
    try:
        return documents.decode(layout.read(f"{directory}/{name}"), shape)
    except FileNotFoundError:
        return None


def save(directory: str, name: str, note: msgspec.Struct) -> None:
    layout.replace(f"{directory}/{name}", documents.encode(note, copies=1), durable=False)
