# cython: binding=False
"""End calls that will get no event of their own: dropped generators, and whatever is open at exit."""

import cython
from cython import NULL, cast
from cython.cimports.everycall.recorder.monitor.callbacks import close_call
from cython.cimports.everycall.recorder.monitor.calls import Extras, Hosting, has_lost_frame, table, unhost
from cython.cimports.everycall.recorder.monitor.clock import now
from cython.cimports.everycall.recorder.monitor.structs import AWAITING, CANCELLED, ENDING, HELD, RUNNING, CallPointer
from cython.cimports.everycall.recorder.runs import Run, session
from cython.cimports.libc.stdint import int64_t

from everycall.recorder.monitor.calls import give_back_slabs

SWEEPS_TO_CLOSE = 240
TIME_BETWEEN_SWEEPS = cython.declare(int64_t, 200)  # as a multiple of the last one's
LONGEST_INTERVAL_NS = cython.declare(int64_t, 5 * 10**9)

next_sweep_at = cython.declare(int64_t, 0)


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


def sweep(exact: cython.bint) -> None:
    """It walks every live call, so with very many it is done less often."""
    global next_sweep_at
    began: int64_t = now()
    if exact or began >= next_sweep_at:
        end_dropped_generators(not exact)
        give_back_slabs()
        next_sweep_at = began + min((now() - began) * TIME_BETWEEN_SWEEPS, LONGEST_INTERVAL_NS)


@cython.cfunc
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
