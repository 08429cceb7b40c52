"""Tell from a call site's source which parameters the caller left out."""

from __future__ import annotations

import _ast as ast
import functools
import os
from types import CodeType
from typing import TYPE_CHECKING

from everycall.recorder.identity import files

if TYPE_CHECKING:
    from everycall.recorder.monitor.functions import Site


@functools.lru_cache(maxsize=4096)
def given_at(site: Site, code: CodeType, process_started_at: int) -> frozenset[str] | None:
    """The parameters that the site passes, or None where its source does not show that."""
    try:
        with open(site.source.filename, "rb") as file:
            if os.fstat(file.fileno()).st_mtime_ns > process_started_at:
                return None
            lines = file.read().splitlines(keepends=True)[site.line - 1 : site.end_line]
        lines[-1] = lines[-1][: site.end_column]
        expression = files.parse(b"(" + b"".join(lines)[site.column :] + b")", "eval")
    except (OSError, IndexError, SyntaxError, ValueError):
        return None
    # A coroutine starts at the `await` or the spawn around its call, so the call may be anywhere inside the site.
    calls = [node for node in _walk(expression) if isinstance(node, ast.Call) and _names(node.func, code)]
    return _given(calls[0], code) if len(calls) == 1 else None


def _walk(tree: ast.AST) -> list[object]:
    nodes: list[object] = [tree]
    for node in nodes:
        nodes += vars(node).values() if isinstance(node, ast.AST) else node if isinstance(node, list) else ()
    return nodes


def _last_name(node: ast.expr) -> str | None:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None


def _owner(code: CodeType) -> str:
    return code.co_qualname.rpartition(".")[0].rpartition(".")[2]


def _names(callee: ast.expr, code: CodeType) -> bool:
    return _last_name(callee) == code.co_name or (code.co_name == "__init__" and _last_name(callee) == _owner(code))


def _given(call: ast.Call, code: CodeType) -> frozenset[str] | None:
    keywords = [keyword.arg for keyword in call.keywords if keyword.arg]
    if len(keywords) < len(call.keywords) or any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    positional = code.co_varnames[: code.co_argcount]
    through_class = isinstance(call.func, ast.Attribute) and _last_name(call.func.value) == _owner(code)
    is_method = _owner(code) not in ("", "<locals>")
    bound = is_method and (positional[:1] == ("cls",) or (positional[:1] == ("self",) and not through_class))
    return frozenset((*positional[: bound + len(call.args)], *keywords))
