"""Find the functions inside a framework's tool object, so that a decorator may be put above the framework's."""

from __future__ import annotations

from types import FunctionType, MethodType

# By a class's top-level package and name: the attributes that may hold its function. A row covers subclasses too.
HOLDERS = {
    ("agents", "FunctionTool"): ("__wrapped__", "on_invoke_tool"),
    ("langchain_core", "BaseTool"): ("func", "coroutine", "_run", "_arun"),
    ("pydantic_ai", "Tool"): ("function",),
}


def functions_in(target: object) -> list[object] | None:
    """None for what is no tool object. The framework's own functions are left out, as all its tools share them."""
    for base in type(target).__mro__:
        package = base.__module__.partition(".")[0]
        if (attributes := HOLDERS.get((package, base.__name__))) is not None:
            held = (getattr(target, attribute, None) for attribute in attributes)
            return [
                function
                for function in held
                if isinstance(function, FunctionType | MethodType)
                and str(function.__module__).partition(".")[0] != package
            ]
    return None
