"""The lines of a recorded function, if the file on disk still holds the definition that ran."""

import time
import warnings
from collections.abc import Iterator
from datetime import datetime
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from everycall.recorder.identity.definitions import Definitions
from everycall.recorder.identity.project_code import Source
from everycall.reports import Row

LINES_AROUND = 7
LARGEST_FILE = 4 << 20


class Excerpt(NamedTuple):
    """Numbered lines, or the reason that there are none."""

    lines: list[tuple[int, str]]
    reason: str = ""


def excerpt(project: Path | None, function: Row, line: int | None, ran_at: datetime) -> Excerpt:
    """`function` is a row of `functions`. The lines are those around `line`, or else the first."""
    if project is None:
        return Excerpt([], "Source files are not at hand here.")
    try:
        file = (project / function["source_path"]).resolve()
        if not file.is_relative_to(project.resolve()) or not file.is_file() or file.stat().st_size > LARGEST_FILE:
            return Excerpt([], "The file is not in the project folder, or is too large to show.")
        content = file.read_bytes()
        matches = _matches(file, content, function, ran_at)
    except (OSError, SyntaxError, ValueError, RecursionError):
        return Excerpt([], "The file cannot be read as Python now.")
    if not matches:
        return Excerpt([], "The file has changed since this ran, so its lines are not shown.")
    lines = decode_source(content).split("\n")
    first, last = max(function["source_line"] or 1, 1), len(content[: function["source_end"]].splitlines())
    middle = line if line and first <= line <= last else first + LINES_AROUND
    numbers = range(max(first, middle - LINES_AROUND), min(last, middle + LINES_AROUND) + 1)
    return Excerpt([(number, lines[number - 1]) for number in numbers])


def _matches(file: Path, content: bytes, function: Row, ran_at: datetime) -> bool:
    if function["source_end"] is None:
        return False
    with warnings.catch_warnings(action="ignore"):
        module = compile(content, file, "exec", dont_inherit=True)
    recorded = function["local_definition_hash"], function["source_start"], function["source_end"]
    # A module has no hash, so for one the file itself must be older than the revision.
    definitions = Definitions(time.time_ns() if recorded[0] else int(ran_at.timestamp() * 1e9))
    source = Source("", function["source_path"], str(file), "project")
    candidates = (code for code in _nested(module) if code.co_firstlineno == function["source_line"] or code is module)
    return any(definitions.describe(source, code) == recorded for code in candidates)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
