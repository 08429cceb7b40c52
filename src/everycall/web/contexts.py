"""A bounded view of a run's calling contexts, as rows of a tree and boxes of a flame graph."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from everycall.web.visit import Row

SHOWN_CONTEXTS = 200
SHOWN_SIBLINGS = 50
FLAME_LEVELS = 24
NARROWEST_BOX = 0.1


@dataclass(eq=False, slots=True)
class Context:
    """The totals are of this context and all below it. `weight` is their time, spawned work included."""

    row: Row
    weight: int
    calls: int
    errors: int
    count: int = 1
    parent: "Context | None" = None
    children: list["Context"] = field(default_factory=list)


class Line(NamedTuple):
    """A context, or with `skip`, the sum of its children from that one on. `scale` is percent per nanosecond."""

    context: Context
    depth: int
    start: float
    width: float
    scale: float
    skip: int | None = None


class Box(NamedTuple):
    kind: str
    line: Line
    level: int
    start: float
    width: float


def link(rows: Sequence[Row]) -> dict[str, Context]:
    """Every context by its id, and under the empty id one that is above them all. Parents must come first."""
    top = Context({"node_id": ""}, 0, 0, 0, 0)
    contexts = {"": top}
    for row in rows:
        parent = contexts.get(row["parent_node_id"], top)
        own_time = max(row["self_ns"], 0) + row["await_ns"]
        contexts[row["node_id"]] = context = Context(row, own_time, row["calls"], row["errors"], 1, parent)
        parent.children.append(context)
    for context in reversed(contexts.values()):
        if context.parent:
            _add(context.parent, context)
    return contexts


def ancestors(context: Context) -> list[Context]:
    found: list[Context] = []
    while context.parent and context.parent.parent:
        context = context.parent
        found.append(context)
    return found[::-1]


def lines(focus: Context, skip: int) -> list[Line]:
    """The failing and the heaviest contexts under `focus`, in tree order, leaving out its first `skip` children."""
    shown = _choose(focus, skip)
    skipped = sum(child.weight for child in focus.children[:skip])
    scale = 100 / (focus.weight - skipped or 1)
    found = []
    waiting = [Line(focus, 0 if focus.parent else -1, 0, 100, scale)]
    while waiting:
        found.append(line := waiting.pop())
        if line.skip is not None:
            continue
        first = skip if line.context is focus else 0
        end = first + shown[line.context]
        below, start = [], line.start
        for child in line.context.children[first:end]:
            below.append(Line(child, line.depth + 1, start, child.weight * scale, scale))
            start += child.weight * scale
        if hidden := line.context.children[end:]:
            rest = Context(line.context.row, 0, 0, 0, 0)
            for child in hidden:
                _add(rest, child)
            below.append(Line(rest, line.depth + 1, start, rest.weight * scale, scale, end))
        waiting += reversed(below)
    return found if focus.parent else found[1:]


def flame(shown: Sequence[Line]) -> list[Box]:
    """Under each context come its children, and then its own time."""
    boxes = []
    for line in shown:
        if line.skip is not None:
            boxes.append(Box("rest", line, line.depth, line.start, line.width))
            continue
        row = line.context.row
        kind = "failed" if row["errors"] else row["edge_kind"]
        boxes.append(Box(kind, line, line.depth, line.start, line.width))
        own, waited, end = max(row["self_ns"], 0) * line.scale, row["await_ns"] * line.scale, line.start + line.width
        boxes.append(Box("self", line, line.depth + 1, end - waited - own, own))
        boxes.append(Box("await", line, line.depth + 1, end - waited, waited))
    return [box for box in boxes if box.width >= NARROWEST_BOX and box.level < FLAME_LEVELS]


def _add(total: Context, part: Context) -> None:
    total.weight += part.weight
    total.calls += part.calls
    total.errors += part.errors
    total.count += part.count


def _rank(context: Context) -> tuple[bool, int]:
    return not context.errors, -context.weight


def _choose(focus: Context, skip: int) -> dict[Context, int]:
    """How many children of each shown context are shown. They are sorted so that those come first."""
    shown: dict[Context, int] = {}
    room = SHOWN_CONTEXTS + (focus.parent is None)
    waiting = [(_rank(focus), 0, focus)]
    order = 0
    while waiting and len(shown) < room:
        context = heapq.heappop(waiting)[2]
        shown[context] = 0
        if context is not focus and context.parent:
            shown[context.parent] += 1
        context.children.sort(key=_rank)
        first = skip if context is focus else 0
        for child in context.children[first : first + SHOWN_SIBLINGS]:
            order += 1
            heapq.heappush(waiting, (_rank(child), order, child))
    return shown
