"""Let the program run in the middle of long compiled work."""


def pause() -> None:
    """Interpreted on purpose: entering it hands the GIL over if another thread has asked for it, and only then."""
