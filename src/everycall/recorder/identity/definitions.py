"""Find a function or a call site in its source file, and hash a function's own definition."""

import _ast as ast
import codecs
import sys
import time
from _blake2 import blake2b
from itertools import accumulate, islice
from types import CodeType

from everycall.recorder.identity import files
from everycall.recorder.identity.project_code import Source
from everycall.recorder.identity.revision import changed_since

# Shorter than the time between flushes, so that a module reloaded after an edit never meets its old text.
TEXT_SECONDS = 0.2
MAX_ENDINGS_TRIED = 200
Function = ast.FunctionDef | ast.AsyncFunctionDef


class Text:
    """A file's lines, and the byte at which each starts."""

    def __init__(self, content: bytes) -> None:
        body = content.removeprefix(codecs.BOM_UTF8)
        self.lines = body.splitlines(keepends=True)
        self.starts = list(accumulate(map(len, self.lines), initial=len(content) - len(body)))

    def offset(self, line: int | None, column: int | None) -> int | None:
        if line is None or column is None or not 0 < line <= len(self.lines):
            return None
        # Columns count UTF-8 bytes, which are not the file's bytes under another `coding:`.
        before = self.lines[line - 1][:column]
        return self.starts[line - 1] + column if len(before.decode(errors="ignore").encode()) == column else None


class Definitions:
    """Answers from files that have not changed since the process started; about any other, None."""

    def __init__(self, started_at_ns: int) -> None:
        self._started_at_ns = started_at_ns
        self._texts: dict[str, Text | None] = {}
        self._expires_at = 0.0

    def describe(self, source: Source, code: CodeType) -> tuple[str | None, int | None, int | None]:
        """The definition's hash, first byte and end. A module has no hash: its revision stands for it."""
        text = self._text(source)
        if text is None:
            return None, None, None
        if code.co_name == "<module>":
            return None, 0, text.starts[-1]
        found = _parse_function(text.lines, code)
        if found is None:
            return None, None, None
        node, last_line = found
        start = text.offset(code.co_firstlineno, node.col_offset)
        return _hash(node), start, text.offset(last_line, node.end_col_offset)

    def span(
        self, source: Source, line: int | None, col: int | None, end_line: int | None, end_col: int | None
    ) -> tuple[int | None, int | None]:
        """The byte offsets of a position from `co_positions()`."""
        text = self._text(source)
        return (None, None) if text is None else (text.offset(line, col), text.offset(end_line, end_col))

    def _text(self, source: Source) -> Text | None:
        if time.monotonic() > self._expires_at:
            self._texts.clear()
            self._expires_at = time.monotonic() + TEXT_SECONDS
        if source.filename not in self._texts:
            content = _cell_content(source) if source.origin == "notebook" else self._file_content(source)
            self._texts[source.filename] = None if content is None else Text(content)
        return self._texts[source.filename]

    def _file_content(self, source: Source) -> bytes | None:
        [(content, changed_at_ns)] = files.read([source.filename])
        return None if changed_since(self._started_at_ns, changed_at_ns) else content


def _cell_content(source: Source) -> bytes | None:
    """Notebooks keep each cell in linecache, for tracebacks."""
    entry = getattr(sys.modules.get("linecache"), "cache", {}).get(source.filename, ())
    return "".join(entry[2]).encode(errors="replace") if len(entry) == 4 else None


def _parse_function(lines: list[bytes], code: CodeType) -> tuple[Function, int] | None:
    """A function's tree and last line. Only its own lines are parsed, as most of a file's functions never run."""
    first = code.co_firstlineno - 1
    last_run = max((line for _, line, _, _ in code.co_positions() if line), default=code.co_firstlineno)
    if not 0 <= first < last_run <= len(lines):
        return None
    indent = _indent(lines[first])
    opening = [b"if 1:\n"] if indent else []
    # A line that is no deeper than the `def` ends it, unless the line is inside a string or brackets.
    endings = (
        number
        for number in range(last_run, len(lines) + 1)
        if number == len(lines) or (_indent(lines[number]) <= indent and lines[number].strip()[:1] not in b"#")
    )
    for end in islice(endings, MAX_ENDINGS_TRIED):
        if tree := _parse(b"".join(opening + lines[first:end])):
            node = tree[0].body[0] if opening and isinstance(tree[0], ast.If) else tree[0]
            if not isinstance(node, Function) or node.name != code.co_name:
                return None
            return node, first - len(opening) + (node.end_lineno or 0)
    return None


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))


def _parse(segment: bytes) -> list[ast.stmt]:
    try:
        return list(files.parse(segment.decode(errors="backslashreplace"), "exec").body)
    except (SyntaxError, ValueError, RecursionError):
        return []


def _hash(function: Function) -> str:
    """Unlike ast.dump(), this is the same on every Python version, and no depth of nesting stops it."""
    words = []
    pending: list[object] = [function]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            # Python limits the length of an integer in decimal only.
            words.append(hex(node.value) if type(node.value) is int else ascii(node.value))
        elif isinstance(node, ast.AST):
            fields = [(name, value) for name in node._fields if (value := getattr(node, name, None)) and name != "ctx"]
            words.append(f"{type(node).__name__}({','.join(name for name, _ in fields)})")
            pending.extend(value for _, value in fields)
        elif isinstance(node, list):
            words.append(f"[{len(node)}]")
            pending.extend(node)
        else:
            words.append(ascii(node))
    return blake2b(" ".join(words).encode(), digest_size=16).hexdigest()
