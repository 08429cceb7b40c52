# cython: binding=False
"""Check, before anything relies on it, what `interpreter.pxd` assumes of CPython."""

from __future__ import annotations

import gc

import cython
from cython import NULL, cast, p_char, p_void, pointer
from cython.cimports.cpython.mem import PyMem_Malloc
from cython.cimports.cpython.object import PyObject

from cython.cimports.everycall.recorder.monitor.interpreter import (  # isort: skip
    CodeExtras,
    FramePointer,
    Generation,
    PyCFunctionObject,
    PyCodeObject,
    PyThreadState_Get,
    PyUnstable_Code_SetExtra,
    PyUnstable_Eval_RequestCodeExtraIndex,
    frame_of,
    instruction_offset,
    local_at,
    note_on,
    running_frame,
    untagged,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

note_slot = -1
locals_offset = 0
generator_offset = 0
generations = NULL

# Compiled functions have no frames, so the probe has to be bytecode.
PROBE = "def probe(first, inspect):\n    yield inspect(first)"
WORDS_TO_SEARCH = 16
INTERPRETER_WORDS_TO_SEARCH = 2048
UNUSUAL_THRESHOLDS = (1_234_567_891, 1_987_654_321)


def set_note(code: object, note: cython.size_t) -> cython.int:
    """Attach one machine word to a code object, for `note_on` to read."""
    target = cast(pointer(PyCodeObject), code)
    extras = cast(pointer(CodeExtras), target.co_extra)
    if not extras:
        # CPython would make room for every tool, and call each one's free function when the code goes, which crashes
        # at exit if that was made with ctypes. So this block counts only our slot, or none if that is not first.
        target.co_extra = PyMem_Malloc(cython.sizeof(CodeExtras))
        extras = cast(pointer(CodeExtras), target.co_extra)
        if not extras:
            raise MemoryError
        extras.size, extras.slots[0] = note_slot == 0, 0
    if extras.size:
        PyUnstable_Code_SetExtra(cast(pointer(PyObject), code), note_slot, cast(p_void, note))
    else:
        extras.slots[0] = note
    return 0


def callback(function: p_void) -> object:
    """A fresh builtin that goes straight to a C function, with no argument parsing and no recursion check."""
    carrier = [None].append
    cast(pointer(PyCFunctionObject), carrier).vectorcall = function
    return carrier


def check() -> bool:
    """Whether this interpreter is laid out as assumed. It also finds the offsets that vary by version."""
    global note_slot
    note_slot = PyUnstable_Eval_RequestCodeExtraIndex(NULL)
    namespace: dict[str, Any] = {}
    exec(PROBE, namespace)
    probe, first = namespace["probe"], object()
    generator = probe(first, lambda _: _matches(probe, generator, first))
    return note_slot >= 0 and all(generator) and _find_generations()


def _find_generations() -> bool:
    global generations
    thresholds = gc.get_threshold()
    gc.set_threshold(*UNUSUAL_THRESHOLDS)
    for words in range(INTERPRETER_WORDS_TO_SEARCH):
        found = cast(pointer(Generation), cast(pointer(p_void), PyThreadState_Get().interp) + cast(cython.int, words))
        if (found[0].threshold, found[1].threshold) == UNUSUAL_THRESHOLDS:
            generations = found
            break
    gc.set_threshold(*thresholds)
    return bool(generations != NULL)


def _matches(probe: Any, generator: Any, first: object) -> bool:
    global locals_offset, generator_offset
    frame_object = generator.gi_frame
    frame: FramePointer = running_frame(PyThreadState_Get())
    if frame != frame_of(frame_object):
        return False
    generator_offset = cast(p_char, frame) - cast(p_char, cast(p_void, generator))
    for words in range(WORDS_TO_SEARCH):
        locals_offset = words * cython.sizeof(p_void)
        if local_at(frame, 0) == cast(pointer(PyObject), first):
            break
    set_note(probe.__code__, 1)
    below: FramePointer = frame.previous
    for _ in range(2):  # a call made from C leaves a frame of the interpreter's own in between
        if below and frame_object.f_back is not None and below != frame_of(frame_object.f_back):
            below = below.previous
    return (
        local_at(frame, 0) == cast(pointer(PyObject), first)
        and untagged(cast(cython.size_t, frame.code)) == cast(pointer(PyObject), probe.__code__)
        and untagged(frame.function) == cast(pointer(PyObject), probe)
        and frame.globals == cast(pointer(PyObject), probe.__globals__)
        and frame.frame_object == cast(pointer(PyObject), frame_object)
        and instruction_offset(frame) == frame_object.f_lasti
        and (frame_object.f_back is None or below == frame_of(frame_object.f_back))
        and 0 < generator_offset < type(generator).__basicsize__ + 1
        and note_on(cast(pointer(PyObject), probe.__code__)) == 1
    )
