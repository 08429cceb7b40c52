# cython: binding=False
"""Read a call's arguments from its frame, at entry or later.

A function may assign to its parameters, and a late read must not pass the new value off as the argument.
Holding the argument would keep it alive longer than the program does, so only small scalars are held. Of
anything else the address is noted, and it reads as not captured once the parameter is something else.
"""

from __future__ import annotations

from types import CellType

import cython
from cython import NULL, cast
from cython.cimports.cpython.ref import Py_XDECREF, Py_XINCREF
from cython.cimports.everycall.recorder.monitor.functions import Function
from cython.cimports.everycall.recorder.monitor.interpreter import (
    FramePointer,
    ObjectPointer,
    cell_content,
    local_at,
    untagged,
)
from cython.cimports.everycall.recorder.monitor.structs import HELD_ARGUMENTS, HeldPointer

from everycall.recorder import capture

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LONGEST_HELD_TEXT = cython.declare(cython.Py_ssize_t, 16384)
OWNED = cython.declare(cython.size_t, 1)
NOT_CAPTURED = cython.declare(object, capture.NOT_CAPTURED)
CELL = cython.declare(object, CellType)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def parameter(frame: FramePointer, function: Function, position: cython.Py_ssize_t) -> ObjectPointer:
    value: ObjectPointer = local_at(frame, position)
    if value and type(cast(object, value)) is CELL and function.cells[position] is True:
        return cell_content(value)
    return value


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_small_scalar(value: object) -> cython.bint:
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value) <= LONGEST_HELD_TEXT  # type: ignore[arg-type]
    return value is None or kind is int or kind is float or kind is bool


def hold_arguments(held: HeldPointer, frame: FramePointer, function: Function) -> cython.void:
    slot: cython.Py_ssize_t
    for slot in range(min(len(function.rebound), HELD_ARGUMENTS)):
        value: ObjectPointer = parameter(frame, function, function.rebound[slot])
        held.slots[slot] = cast(cython.size_t, value)
        if value and is_small_scalar(cast(object, value)):
            Py_XINCREF(value)
            held.slots[slot] |= OWNED


def copy_held(target: HeldPointer, source: HeldPointer) -> cython.void:
    for slot in range(HELD_ARGUMENTS):
        target.slots[slot] = source.slots[slot]
        if source.slots[slot] & OWNED:
            Py_XINCREF(untagged(source.slots[slot]))


def drop_held(held: HeldPointer) -> cython.void:
    for slot in range(HELD_ARGUMENTS):
        if held.slots[slot] & OWNED:
            Py_XDECREF(untagged(held.slots[slot]))
        held.slots[slot] = 0


def read_arguments(frame: FramePointer, function: Function, held: HeldPointer) -> list[Any]:
    """The arguments in the order of the parameters. `held` is NULL at entry."""
    values = []
    position: cython.Py_ssize_t
    slot: cython.Py_ssize_t
    for position in range(len(function.parameters)):
        value: ObjectPointer = parameter(frame, function, position)
        if held and position in function.rebound:
            slot = function.rebound.index(position)
            original: cython.size_t = held.slots[slot] if slot < HELD_ARGUMENTS else 0
            value = untagged(original) if original & OWNED or untagged(original) == value else NULL
        values.append(cast(object, value) if value else NOT_CAPTURED)
    return values


def at_their_defaults(frame: FramePointer, function: Function, values: list[Any]) -> list[str]:
    """The parameters that the caller may have left out."""
    definition = cast(object, untagged(frame.function))
    positional, named = definition.__defaults__, definition.__kwdefaults__
    if positional is None and named is None:
        return []
    names = function.parameters[: function.code.co_argcount]
    defaults = dict(zip(reversed(names), reversed(positional or ()), strict=False)) | (named or {})
    return [
        name
        for name, value in zip(function.parameters, values, strict=True)
        if name in defaults and (value is defaults[name] or value is NOT_CAPTURED)
    ]
