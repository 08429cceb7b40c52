"""Tight loops: of calls, of handled errors, or of runs of which one in 200 fails."""

import contextlib
import sys


def leaf(): ...


def step():
    leaf()


def check(n, period):
    if n % period == 0:
        raise ValueError(n)


def calls(count):
    for _ in range(count // 2):
        step()


def errors(count):
    for n in range(count):
        with contextlib.suppress(ValueError):
            check(n, 1)


def runs(count):
    import everycall

    @everycall.entrypoint
    def job(n, note):
        check(n, 200)
        return {"total": n}

    for n in range(count):
        with contextlib.suppress(ValueError):
            job(n, "gift wrap")


globals()[sys.argv[1]](int(sys.argv[2]))
