"""Write a file that has its name only once it is whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from everycall.export.delivery import ExportError

PRIVATE, ORDINARY = 0o600, 0o666


@contextmanager
def whole_file(path: Path, mode: int) -> Iterator[BinaryIO]:
    """Until the block ends without an error, a file that was there before stays as it was."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device must be written to, not replaced.
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name[:48]}.{os.urandom(4).hex()}.partial")
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise ExportError(f"{path} cannot be written ({error.strerror}). Fix that, or give another path.") from None
