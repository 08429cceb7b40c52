# cython: binding=False
"""Read a call's arguments from its frame, at entry or later.

A function may assign to its parameters, and a late read must not pass the new value off as the argument.
Holding the argument would keep it alive longer than the program does, so only small scalars are held. Of
anything else the address is noted, and it reads as not captured once the parameter is something else.
"""

from __future__ import annotations

from types import CellType, FunctionType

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
from cython.cimports.everycall.recorder.monitor.structs import (
    FORWARDS,
    HELD_ARGUMENTS,
    MAY_WRAP,
    NO_OUTPUT_BELOW,
    HeldPointer,
)

from everycall.recorder import capture
from everycall.recorder.capturing.attributes import code_of, instance_dict, unwrap
from everycall.recorder.marks import marked
from everycall.recorder.monitor.bytecode import CO_VARARGS, CO_VARKEYWORDS, forwards_arguments, parameters_of
from everycall.recorder.monitor.functions import withheld_by
from everycall.recorder.retention.captured import is_secret_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LONGEST_HELD_TEXT = cython.declare(cython.Py_ssize_t, 16384)
OWNED = cython.declare(cython.size_t, 1)
NOT_CAPTURED = cython.declare(object, capture.NOT_CAPTURED)
MOST_WRAPPED = 64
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


def held_length(held: HeldPointer) -> cython.Py_ssize_t:
    length: cython.Py_ssize_t = 0
    for slot in range(HELD_ARGUMENTS):
        if held.slots[slot] & OWNED and type(value := cast(object, untagged(held.slots[slot]))) in (str, bytes):
            length += len(value)
    return length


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
    if function.traits & MAY_WRAP:
        hide_unnamed_secrets(cast(object, untagged(frame.function)), function, values)
    return values


@cython.cfunc
def hide_unnamed_secrets(definition: Any, function: Function, values: list[Any]) -> None:
    """Redaction goes by name, and a wrapper holds its function's arguments under other names or none."""
    wrapped = code_of(getattr(definition, "__wrapped__", None))
    if wrapped is not None and not forwards_arguments(wrapped):
        names = parameters_of(wrapped)
        if any(map(is_secret_name, names)):
            for position, name in enumerate(function.parameters):
                if name not in names and type(values[position]) is not dict:
                    values[position] = NOT_CAPTURED
    elif function.traits & FORWARDS:
        starred = function.code.co_argcount + function.code.co_kwonlyargcount
        for position, name in enumerate(function.parameters):
            if (position == starred or name == "args") and type(values[position]) is tuple and values[position]:
                values[position] = NOT_CAPTURED


def withheld_by_wrapped(frame: FramePointer, function: Function) -> cython.int:
    """What the marks withhold of the functions that this call may be a wrapper of."""
    found = [cast(object, untagged(frame.function))]
    if function.traits & FORWARDS:  # as in `retry(function, *args)`, or a decorator that is a class
        for position in range(function.code.co_argcount):
            if parameter(frame, function, position):
                found.append(cast(object, parameter(frame, function, position)))
        if function.code.co_name == "__call__" and len(found) > 1:
            found += dict.values(instance_dict(found[1]))
    traits: cython.int = 0
    for _, each in zip(range(MOST_WRAPPED), found, strict=False):
        if (inner := unwrap(each)) is not None:
            found.append(inner)
        if type(each) is FunctionType:
            if (marks := marked.get(id(each.__code__))) is not None:
                traits |= withheld_by(marks)
            elif inner is None and each.__closure__ and each.__code__.co_flags & (CO_VARARGS | CO_VARKEYWORDS):
                for cell in each.__closure__:
                    if cell_content(cast(ObjectPointer, cell)):
                        found.append(cell.cell_contents)
    return traits & ~NO_OUTPUT_BELOW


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
