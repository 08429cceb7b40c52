"""Which store a command means."""

import os

from everycall import settings
from everycall.errors import EverycallError


def is_server(given: object) -> bool:
    return isinstance(given, str) and given.lower().startswith(("http://", "https://"))


def locate(given: str | os.PathLike[str] | None) -> str:
    """The store at or in the folder `given`, by default this project's."""
    if given is None:
        return settings.load().store
    path = os.path.expanduser(given)
    if "://" in path:
        raise EverycallError(f"{path} is not a directory. Give the directory of a store.")
    inside = os.path.join(path, ".everycall")
    return os.path.abspath(inside if os.path.isdir(inside) else path)
