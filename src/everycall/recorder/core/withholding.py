# cython: binding=False
"""Carry what a function withholds, or redacts by name, to where its data also goes: its wrappers and its later work."""

from __future__ import annotations

import gc
from _functools import partial  # type: ignore[import-not-found]
from _weakref import ref
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import cython
from cython import cast, p_void
from cython.cimports.everycall.recorder.core.calls import parent_of
from cython.cimports.everycall.recorder.core.functions import Function
from cython.cimports.everycall.recorder.core.state import Run, session
from cython.cimports.everycall.recorder.core.structs import (
    FORWARDS,
    NO_OUTPUT_BELOW,
    WITHHELD,
    CallPointer,
    withheld_below,
)
from cython.cimports.everycall.recorder.platform.interpreter import FramePointer, generator_of, local_at, untagged

from everycall.content.capture.attributes import code_of, unwrap
from everycall.content.capture.capturer import NOT_CAPTURED
from everycall.recorder.core.classify import take_slow_path
from everycall.recorder.core.functions import withheld_by
from everycall.recorder.core.marks import marked
from everycall.recorder.platform.bytecode import forwards_arguments, parameters_of

MOST_SEARCHED = 64
CODE_ATTRIBUTES = {GeneratorType: "gi_code", CoroutineType: "cr_code", AsyncGeneratorType: "ag_code"}

# By the id of a generator or coroutine that a withholding call returned: its traits, and a weak reference to it.
unstarted = cython.declare(dict, {})


@cython.cfunc
def wrapped_by(frame: FramePointer, function: Function) -> list[CodeType]:
    """The code of each function that the call may be a wrapper of, with or without `functools.wraps`."""
    found = [cast(object, untagged(frame.function))]
    if function.traits & FORWARDS:  # as in `retry(function, *args)`, or a decorator that is a class
        for position in range(function.code.co_argcount):
            if local_at(frame, position):
                found += _contents(cast(object, local_at(frame, position)), function.code.co_name == "__call__")
    codes = []
    for _, each in zip(range(MOST_SEARCHED), found, strict=False):
        if (inner := unwrap(each)) is not None:
            found.append(inner)
        elif type(each) is FunctionType:
            found += [content for content in gc.get_referents(*each.__closure__ or ()) if callable(content)]
        if type(each) is FunctionType and each is not found[0]:
            codes.append(each.__code__)
    return codes


def _contents(argument: Any, is_decorator: bool) -> list[Any]:
    held = gc.get_referents(argument) if is_decorator or type(argument).__name__ == "cell" else []
    held += [value for each in held if type(each) is dict for value in each.values()]
    return [each for each in (argument, *held) if callable(each)]


def hide_unnamed_secrets(frame: FramePointer, function: Function, values: list[Any]) -> None:
    """Redaction goes by name, and a wrapper holds its function's arguments under other names or none."""
    for code in wrapped_by(frame, function):
        if any(map(session.encoder.is_secret, names := parameters_of(code))):
            for position, name in enumerate(function.parameters):
                if name not in names and type(values[position]) not in (dict, FunctionType, MethodType):
                    values[position] = NOT_CAPTURED
    receiver = code_of(getattr(cast(object, untagged(frame.function)), "__wrapped__", None))
    if function.traits & FORWARDS and (receiver is None or forwards_arguments(receiver)):
        starred = function.code.co_argcount + function.code.co_kwonlyargcount
        for position, name in enumerate(function.parameters):
            if (position == starred or name == "args") and type(values[position]) is tuple and values[position]:
                values[position] = NOT_CAPTURED


def withheld_by_wrapped(frame: FramePointer, function: Function) -> cython.int:
    traits: cython.int = 0
    for code in wrapped_by(frame, function):
        if (marks := marked.get(id(code))) is not None:
            traits |= withheld_by(marks)
    return traits & ~NO_OUTPUT_BELOW


def withhold_whole_run(handler: CallPointer) -> None:
    """A handler's data is also in its middleware, in the stream that it returns and in its background tasks."""
    cast(Run, handler.node.run).withheld |= withheld_below(handler.traits)
    above: CallPointer = parent_of(handler)
    while above and above.node.run == handler.node.run:
        above.traits |= handler.traits & WITHHELD
        above = parent_of(above)


def withhold_unstarted(result: object, traits: cython.int) -> None:
    """A generator or coroutine in a call's result, such as a streamed response's, does that call's work later."""
    found = [result]
    for _, each in zip(range(MOST_SEARCHED), found, strict=False):
        if (attribute := CODE_ATTRIBUTES.get(type(each))) is not None:
            unstarted[id(each)] = traits, ref(each, partial(unstarted.pop, id(each)))
            take_slow_path(getattr(each, attribute))
        elif _is_small_data(each):
            found += filter(gc.is_tracked, gc.get_referents(each))


def _is_small_data(value: Any) -> bool:
    is_large = type(value) in (list, tuple, dict, set) and len(value) > MOST_SEARCHED
    return not is_large and not issubclass(type(value), type | FunctionType | ModuleType)


def withheld_at(frame: FramePointer) -> cython.int:
    """What is withheld from the generators and coroutines that are running at and below this frame."""
    traits: cython.int = 0
    while len(unstarted) and frame != cython.NULL:
        if (entry := unstarted.get(cast(cython.size_t, cast(p_void, generator_of(frame))))) is not None:
            traits |= entry[0]
        frame = frame.previous
    return traits
