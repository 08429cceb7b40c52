"""An object or a body to stored nodes: captured on the program's thread, then redacted and encoded on the writer's."""


def pause() -> None:
    """For long compiled work: entering interpreted code hands the GIL over if another thread has asked for it."""


def paused[T](value: T) -> T:
    """The same, as a hook for a library's loop."""
    return value
