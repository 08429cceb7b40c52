"""Each pytest test is a run, with its fixtures' setup and teardown."""

from __future__ import annotations

from everycall.content.capture.attributes import attribute, code_of
from everycall.recorder.hooks import Scope, argument, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


RUNNER = "/_pytest/runner.py"

# By the id of the test's item.
tests: dict[int, Scope] = {}


def install() -> None:
    watch(RUNNER, "runtestprotocol", started=_begins, returned=_ends, raised=_ends)
    watch(RUNNER, "call_and_report", returned=_phase_ends)


def _begins(frame: FrameType, _: object) -> None:
    item = argument(frame, "item")
    scope = tests[id(item)] = Scope("test", str(item.nodeid))
    scope.run.handler = code_of(attribute(item, "_obj"))


def _phase_ends(frame: FrameType, report: object) -> None:
    """The report has the last word, since an expected failure is none and a strict unexpected pass is one."""
    scope, outcome = tests.get(id(argument(frame, "item"))), attribute(report, "outcome")
    if scope is None or outcome == "passed":
        return
    if outcome == "skipped":
        scope.cancel()
        return
    if (caught := attribute(argument(frame, "call"), "excinfo")) is not None:
        scope.end_later_with(caught.value)
    scope.fail()


def _ends(frame: FrameType, outcome: object) -> None:
    if (scope := tests.pop(id(argument(frame, "item")), None)) is not None:
        scope.close(outcome if isinstance(outcome, BaseException) else None)
