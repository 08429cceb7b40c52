# cython: binding=False
"""Observe a library's functions with no patching: they are recognised at first sight, by name and file."""

from __future__ import annotations

from types import CellType

import cython
from cython import cast
from cython.cimports.everycall.recorder.monitor.interpreter import (
    FramePointer,
    ObjectPointer,
    PyFrame_GetVar,
    PyFrameObject,
    cell_content,
    frame_of,
    local_at,
    untagged,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    Hook = Callable[[FrameType, Any], None]

watches = cython.declare(dict, {})


@cython.cclass
class Watch:
    """The hooks of one function."""


def watch(
    suffix: str,
    qualname: str,
    *,
    started: Hook | None = None,
    resumed: Hook | None = None,
    yielded: Hook | None = None,
    returned: Hook | None = None,
    raised: Hook | None = None,
) -> None:
    """Have hooks called for the function in any file whose path ends in `suffix`. Do this before recording starts.

    A hook gets the frame, and the value yielded, returned or raised. It must keep neither. Its exceptions become
    evidence issues. The project's code is not recorded while a hook runs, so a hook should call none.
    """
    entry: Watch = Watch()
    entry.suffix, entry.started, entry.resumed = suffix, started, resumed
    entry.yielded, entry.returned, entry.raised = yielded, returned, raised
    watches.setdefault(qualname, []).append(entry)


def watch_for(code: CodeType) -> Watch:
    entry: Watch
    for entry in watches.get(code.co_qualname, ()):
        if code.co_filename.endswith(entry.suffix):
            return entry
    return None  # type: ignore[return-value]


def local_in(frame: FramePointer, name: str) -> Any:
    code: Any = cast(object, untagged(cast(cython.size_t, frame.code)))
    names: tuple[str, ...] = code.co_varnames
    position: cython.Py_ssize_t = 0
    while position < len(names) and cast(str, names[position]) != name:
        position += 1
    if position == len(names):
        return None
    value: ObjectPointer = local_at(frame, position)
    if value and type(cast(object, value)) is CellType and name in code.co_cellvars:
        value = cell_content(value)
    return cast(object, value) if value else None


def argument(frame: FrameType, name: str) -> Any:
    """A parameter of the frame, or None. Unlike `f_locals`, this has no side effect."""
    return local_in(frame_of(frame), name)


def enclosing(frame: FrameType, name: str) -> Any:
    """A variable that the frame's function shares with the one around it, or None."""
    try:
        return PyFrame_GetVar(cast(cython.pointer(PyFrameObject), frame), name)
    except NameError:
        return None
