# cython: language_level=3, binding=False
"""The floor for any recorder on sys.monitoring: compiled callbacks that do nothing. `calls.py` compiles it."""

import sys

import cython
from cython.cimports.everycall.recorder.platform.interpreter import Arguments, callback

TOOL = 4


@cython.cfunc
def nothing(callee: cython.p_void, arguments: Arguments, count: cython.size_t, names: cython.p_void) -> object:
    return None


def enable(functions):
    events = sys.monitoring.events
    wanted = (events.PY_START, events.PY_RETURN, events.PY_YIELD, events.PY_RESUME)
    sys.monitoring.use_tool_id(TOOL, "empty")
    for event in wanted:
        sys.monitoring.register_callback(TOOL, event, callback(cython.cast(cython.p_void, nothing)))
    for function in functions:
        sys.monitoring.set_local_events(TOOL, function.__code__, sum(wanted))
