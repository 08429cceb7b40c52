"""Let the program run in the middle of long compiled work."""


def pause() -> None:
    """Interpreted on purpose: entering it hands the GIL over if another thread has asked for it, and only then."""


def paused[T](value: T) -> T:
    """The same, as a hook for a library's loop."""
    return value
