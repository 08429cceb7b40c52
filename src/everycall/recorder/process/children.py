# cython: binding=False
"""What starting and awaiting a child process needs of the interpreter and the monitor."""

from __future__ import annotations

import os

import cython
from cython.cimports.everycall.recorder.monitor.calls import begin_wait, end_wait
from cython.cimports.everycall.recorder.monitor.clock import now
from cython.cimports.everycall.recorder.monitor.interpreter import frame_of
from cython.cimports.everycall.recorder.monitor.links import caller_of
from cython.cimports.everycall.recorder.monitor.structs import CallPointer
from cython.cimports.everycall.recorder.process.children import environ, everycall_store_locals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

waiting_frames = cython.declare(set, set())


def inherited_environment() -> dict[str, str]:
    """What a child inherits. `os.environ` lacks whatever `putenv` or C code has set."""
    entries = []
    index: cython.Py_ssize_t = 0
    while environ and environ[index]:
        entries.append(cython.cast(bytes, environ[index]))
        index += 1
    parts = [os.fsdecode(entry).partition("=") for entry in entries]
    return {name: value for name, equals, value in parts if name and equals}


def replace_argument(frame: FrameType, name: str, value: object) -> None:
    frame.f_locals[name] = value
    everycall_store_locals(frame)


def begin_waiting(frame: FrameType) -> None:
    """Count the time in a library's frame as await time of the call that it works for."""
    caller: CallPointer = caller_of(frame_of(frame), False)
    if caller:
        waiting_frames.add(id(frame))
        begin_wait(caller)


def end_waiting(frame: FrameType, _: object) -> None:
    if id(frame) in waiting_frames:
        waiting_frames.remove(id(frame))
        caller: CallPointer = caller_of(frame_of(frame), False)
        if caller:
            end_wait(caller, now())
