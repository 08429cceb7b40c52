# cython: binding=False, annotation_typing=False
"""Find the function behind what a framework calls for a request, task or test, running none of the program's code."""

from __future__ import annotations

from _functools import partial  # type: ignore[import-not-found]
from types import FunctionType, MemberDescriptorType, MethodType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

MOST_WRAPPERS = 32
BASES, NAMESPACE = (vars(type)[name].__get__ for name in ("__mro__", "__dict__"))


def stored(owner: object, name: str) -> Any:
    """An attribute as the object or its class stores it, or None. No property or `__getattr__` runs."""
    is_class = issubclass(type(owner), type)
    try:
        if not is_class and type(owner).__dictoffset__ and name in (own := object.__getattribute__(owner, "__dict__")):
            return own[name]
        for base in BASES(owner if is_class else type(owner)):
            if name in NAMESPACE(base):
                found = NAMESPACE(base)[name]
                return found.__get__(owner) if type(found) is MemberDescriptorType and not is_class else found
    except AttributeError:  # an empty slot
        pass
    return None


def code_of(target: Any, method: str = "") -> CodeType | None:
    """The innermost function's code. Of a class-based view, that of the method for this HTTP method."""
    code = None
    for _ in range(MOST_WRAPPERS):
        kind = type(target)
        if kind is FunctionType:
            code, attributes = target.__code__, target.__dict__
            if not attributes:
                break
            if method and (view := attributes.get("view_class", attributes.get("cls"))) is not None:
                actions = attributes.get("actions")  # of a Django REST framework view set
                target = stored(view, (actions if type(actions) is dict else {}).get(method.lower(), method.lower()))
            else:
                target = attributes.get("__wrapped__")
        elif kind is MethodType or kind is staticmethod or kind is classmethod:
            target = target.__func__
        elif kind is partial:
            target = target.func
        elif target is None:
            break
        else:
            target = stored(target, method.lower() if issubclass(kind, type) else "__call__")
    return code
