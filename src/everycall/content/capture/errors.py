"""Make an exception's message without running the program's code."""

from __future__ import annotations

from gc import get_referents
from types import FunctionType, WrapperDescriptorType

from everycall.content.capture.attributes import (
    bases,
    class_name,
    instance_dict,
    is_scalar,
    namespace,
    owner,
    package,
    slot_names,
    stored,
)
from everycall.content.redact.names import is_secret_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# How much is looked at to tell whether `str()` is harmless, and the longest text that is formatted.
MAX_CHECKED_PARTS = 1000
MAX_CHECKED_DEPTH = 8
MAX_FORMATTED_TEXT = 1 << 20
MAX_VALIDATION_ERRORS = 100

args_of, cause_of, context_of, suppresses_context = (
    BaseException.__dict__[name].__get__ for name in ("args", "__cause__", "__context__", "__suppress_context__")
)
members_of = BaseExceptionGroup.__dict__["exceptions"].__get__


class _Unopened:
    """Prints in place of an object whose own `repr` must not run."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


class Message:
    """`str(error)` where that reaches only builtin and library code, else the same from harmless stand-ins."""

    def __init__(self, in_project: Callable[[Any], Any], is_interruption: Callable[[Any], Any]) -> None:
        self.in_project = in_project
        self.is_interruption = is_interruption
        self.parts_left = MAX_CHECKED_PARTS
        self.text_left = MAX_FORMATTED_TEXT
        self.replaced = False

    def of(self, error: Any, depth: Any = 0) -> Any:
        cls = type(error)
        printer = owner(cls, "__str__")
        args = args_of(error)
        try:
            if (package(printer), class_name(printer)) == ("pydantic_core", "ValidationError"):
                return self.of_validation(error, printer, depth)
            if (printer is KeyError or printer is BaseException) and len(args) == 1:
                return self.of_argument(args[0], printer, depth)
            if issubclass(cls, UnicodeError) and printer is not BaseException:
                args = args[:1] + args[2:]  # The second is the whole document, which is not printed.
            shown = self.harmless(args)
            if not self.replaced and self.prints_harmlessly(error, printer):
                return str.__str__(namespace(printer)["__str__"](error))
        except Exception as failure:
            if self.is_interruption(failure):
                raise
            shown = self.harmless(args)
        if len(args) != 1:
            return repr(shown) if args else ""
        return self.of_argument(args[0], printer, depth)

    def of_argument(self, argument: Any, printer: Any, depth: Any) -> Any:
        if printer is KeyError:
            return repr(self.harmless(argument))
        if issubclass(type(argument), BaseException) and depth < MAX_CHECKED_DEPTH:
            return self.of(argument, depth + 1)
        return str.__str__(argument) if issubclass(type(argument), str) else str(self.harmless(argument))

    def prints_harmlessly(self, error: Any, printer: Any) -> Any:
        if self.in_project(printer):
            return False
        method = namespace(printer)["__str__"]
        if type(method) is WrapperDescriptorType:
            # It formats its own C fields, such as an OSError's file names.
            if printer is not BaseExceptionGroup and printer is not AttributeError:
                self.harmless([stored(error, name) for name in slot_names(printer) if name != "object"])
            return not self.replaced
        # A library's method may look up anything on the instance, and format whatever it finds.
        for base in bases(type(error)):
            if self.in_project(base) and any(_is_behaviour(*entry) for entry in list(namespace(base).items())):
                return False
        return type(method) is FunctionType and not self.reaches_project(instance_dict(error))

    def reaches_project(self, value: Any, depth: Any = 0) -> Any:
        if is_scalar(value):
            return False
        cls = type(value)
        self.parts_left -= 1
        if self.in_project(cls) or self.parts_left < 0 or depth > MAX_CHECKED_DEPTH:
            return True
        if issubclass(cls, dict):
            inside = [*dict.keys(value), *dict.values(value)] if dict.__len__(value) <= self.parts_left else None
        elif cls is list or cls is tuple or cls is set or cls is frozenset:
            inside = list(value) if len(value) <= self.parts_left else None
        else:
            inside = list(args_of(value)) if issubclass(cls, BaseException) else []
        return inside is None or any(self.reaches_project(item, depth + 1) for item in inside)

    def harmless(self, value: Any, depth: Any = 0) -> Any:
        """A copy whose `repr` runs only builtin code. Sets `replaced` if it differs."""
        cls = type(value)
        self.parts_left -= 1
        if cls is str or cls is bytes:
            self.text_left -= len(value)
            if self.text_left >= 0:
                return value
        elif is_scalar(value):
            if cls is not int or value.bit_length() < 2000:
                return value
        elif cls is type:
            return value
        elif depth < MAX_CHECKED_DEPTH and self.parts_left > 0:
            if (cls is list or cls is tuple) and len(value) <= self.parts_left:
                return cls([self.harmless(item, depth + 1) for item in value])
            if cls is dict and len(value) <= self.parts_left:
                items = list(value.items())
                return {self.harmless(key, depth + 1): self.harmless(item, depth + 1) for key, item in items}
            if issubclass(cls, BaseException) and owner(cls, "__repr__") is BaseException:
                inside = ", ".join([repr(self.harmless(item, depth + 1)) for item in args_of(value)[:16]])
                self.replaced = self.replaced or self.in_project(owner(cls, "__str__"))
                return _Unopened(f"{class_name(cls)}({inside})")
            if package(cls) in ("decimal", "uuid", "pathlib") or (
                package(cls) == "datetime" and getattr(value, "tzinfo", None) is None
            ):
                return value
        self.replaced = True
        return _Unopened(f"<{class_name(cls)}>")

    def of_validation(self, error: Any, printer: Any, depth: Any) -> Any:
        """pydantic prints each rejected input, with its own `repr` and whatever field it was meant for."""
        count = printer.error_count(error)
        lines = [
            f"{count} validation error{'' if count == 1 else 's'} for {namespace(printer)['title'].__get__(error)}"
        ]
        if count > MAX_VALIDATION_ERRORS:
            return lines[0]
        # Even listing the problems formats the exceptions that validators raised.
        raised = [held for held in get_referents(error) if issubclass(type(held), BaseException)]
        raised = [held for held in raised if held is not cause_of(error) and held is not context_of(error)]
        self.harmless(raised)
        if self.replaced:
            return "\n  ".join([*lines, *[self.of(held, depth + 1) for held in raised if depth < MAX_CHECKED_DEPTH]])
        problems = printer.errors(error, include_url=False, include_context=False)
        shown = [self.harmless(problem["input"]) for problem in problems]
        if not self.replaced and not _names_a_secret([shown, [dict.fromkeys(problem["loc"]) for problem in problems]]):
            return printer.__str__(error)
        for problem in problems:
            if problem["loc"]:
                lines.append(".".join(map(str, problem["loc"])))
            lines.append(
                f"  {problem['msg']} [type={problem['type']}, input_type={class_name(type(problem['input']))}]"
            )
        return "\n".join(lines)


def _is_behaviour(name: Any, member: Any) -> Any:
    inert = ("__init__", "__dict__", "__weakref__", "__static_attributes__", "__annotations__", "__annotate_func__")
    return not is_scalar(member) and name not in inert


def _names_a_secret(value: Any) -> Any:
    if type(value) is dict:
        return any((type(key) is str and is_secret_name(key)) or _names_a_secret(item) for key, item in value.items())
    return type(value) in (list, tuple) and any(map(_names_a_secret, value))
