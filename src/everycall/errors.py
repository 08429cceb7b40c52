"""The errors and warnings that users are meant to read."""

import posix  # which fake file systems leave alone
import sys

warned: set[str] = set()


class EverycallError(Exception):
    """A cause and a remedy in plain words. The command line prints it with no traceback."""

    exit_code = 2


class UploadBacklogError(EverycallError):
    """Raised in place of a new run when `on_full` is `fail`."""

    exit_code = 75  # EX_TEMPFAIL

    def __str__(self) -> str:
        return (
            "Evidence that is not uploaded yet fills max_store_size, so new runs cannot be recorded. "
            "Bring the server back, or raise max_store_size."
        )


def unsupported_python() -> str:
    version = f"{sys.version.split()[0]}{sys.abiflags}"
    return f"not recording: Python {version} is unsupported. Use CPython 3.12 to 3.15 with the GIL."


def warn(topic: str, message: str) -> None:
    """Say something on stderr, once for each topic. It bypasses `sys.stderr`, which is the program's."""
    if topic not in warned and sys.__stderr__ is not None:
        warned.add(topic)
        try:
            posix.write(2, f"everycall: {message}\n".encode(errors="replace"))
        except OSError:
            return


class FeedbackError(EverycallError, ValueError):
    pass
