"""The error that users are meant to read."""


class EverycallError(Exception):
    """A cause and a remedy in plain words. The command line prints it with no traceback."""

    exit_code = 2
