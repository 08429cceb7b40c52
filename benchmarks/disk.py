"""The bytes that one more process adds to a store, however many calls it makes."""

from figures import Figure
from harness import EVERYCALL, measure, one_row, project, stored_bytes


def second_run(loop, count, counted):
    with project("loops") as folder:
        command = EVERYCALL, "run", "app.py", loop, count
        measure(command, folder)
        before = stored_bytes(folder)
        measure(command, folder)
        added = stored_bytes(folder) - before
        assert one_row(folder, counted) == [2 * count]
    return added


def added():
    calls = "SELECT sum(calls_started) FROM calling_contexts WHERE fqn IN ('app.step', 'app.leaf')"
    yield Figure("disk for one more 5,000,000-call run", second_run("calls", 5_000_000, calls), "bytes", at_most=1700)
    errors = "SELECT sum(calls_errored) FROM calling_contexts WHERE fqn = 'app.check'"
    yield Figure("disk for 1,000,000 handled errors", second_run("errors", 1_000_000, errors), "bytes", at_most=5000)
