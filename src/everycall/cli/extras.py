"""Say how to install an extra that a command needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from everycall.errors import EverycallError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Import, inside the block, the modules that use the extra's packages."""
    try:
        yield
    except ImportError as error:
        raise EverycallError(
            f"This needs the `{extra}` extra ({error}). In a clone of everycall, run: pip install '.[{extra}]'. "
            f"Or, with its git URL: pip install 'everycall[{extra}] @ git+URL'."
        ) from None
