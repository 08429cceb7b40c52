# cython: binding=False
"""End calls that will get no event of their own: dropped generators, and whatever is open at exit."""

import cython
from cython import NULL, cast
from cython.cimports.everycall.recorder.monitor.callbacks import close_call
from cython.cimports.everycall.recorder.monitor.calls import Extras, Hosting, has_lost_frame, table, unhost
from cython.cimports.everycall.recorder.monitor.clock import now
from cython.cimports.everycall.recorder.monitor.structs import AWAITING, CANCELLED, ENDING, HELD, RUNNING, CallPointer
from cython.cimports.everycall.recorder.runs import Run, session

SWEEPS_TO_CLOSE = 240


@cython.cfunc
def cancel(found: list[tuple[int, int]]) -> None:
    """Youngest first, so that a child ends before its caller."""
    for number, place in sorted(found, reverse=True):
        call: CallPointer = cast(CallPointer, cast(cython.size_t, place))
        if call.id == number and call.state != ENDING:
            hosted = cast(Extras, call.extras).hosted if call.extras else None
            while hosted:
                unhost(cast(Hosting, hosted[-1]), now())
            close_call(call, CANCELLED, NULL, False)


def end_dropped_generators(patient: cython.bint) -> None:
    """Weak references die before a generator is closed, so a patient sweep leaves time for that to be seen."""
    found = []
    call: CallPointer = table.allocated
    while call:
        if has_lost_frame(call):
            # An async generator is handed to its loop to close, and may then await for as long as it likes.
            if not patient or (call.dropped and call.state == HELD) or call.dropped > SWEEPS_TO_CLOSE:
                found.append((call.id, cast(cython.size_t, call)))
            call.dropped += 1
        call = call.next_allocated
    cancel(found)


def end_all_but_main() -> None:
    """At exit, daemon threads and suspended frames are cut short."""
    found = []
    call: CallPointer = table.allocated
    while call:
        if call.state in (RUNNING, AWAITING, HELD) and call.id != session.main.root_call:
            cast(Run, call.node.run).named = True
            found.append((call.id, cast(cython.size_t, call)))
        call = call.next_allocated
    cancel(found)
