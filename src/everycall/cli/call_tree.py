"""A run's calling contexts as a tree of bounded size: the failing and the slowest paths, and a count of the rest."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from everycall.cli.look import CYAN, DIM, RED, YELLOW, Line, Look, Text, duration, number, table
from everycall.spelling import counted

CONTEXTS = """
    SELECT call_path_id, parent_call_path_id, fqn, edge_kind, call_site_file, call_site_line, calls_started,
           completed_error, completed_cancelled, inclusive_ns, self_ns, await_ns, overflow_reason, timing_complete,
           recursion_folded
    FROM call_path_stats WHERE execution_id = :run_id ORDER BY depth, call_site_line, fqn, call_path_id"""
BAR_CELLS = 10
DEEPEST_INDENT = 16
_EIGHTHS = " ▏▎▍▌▋▊▉"

type Row = Mapping[str, Any]


@dataclass(eq=False)
class _Node:
    row: Row
    children: list["_Node"] = field(default_factory=list)
    shown: bool = False
    # Of this context and all below it. Spawned work can take longer than the call that spawned it.
    contexts: int = 1
    calls: int = 0
    errors: int = 0
    longest: int = 0


def tree_lines(rows: Sequence[Row], most: int, look: Look) -> list[Line]:
    """`rows` are those of `CONTEXTS`."""
    top = _link(rows)
    _choose(top, most)
    cells = [_cells(node, guide, top.longest, look) for node, guide in _walk(top, look)]
    headings = (">CALLS", ">ERRORS", ">CANCELLED", ">TOTAL", ">SELF", ">WAITING", "" if look.graphics else ">SHARE")
    lines = table((*headings, "FUNCTION"), cells)
    if len(rows) > most:
        lines.append([Text(f"{most:,} of {len(rows):,} calling contexts are shown; --rows shows more.", DIM)])
    return lines


def _link(rows: Sequence[Row]) -> _Node:
    """A node above every context that has no parent here."""
    top = _Node({})
    nodes: dict[str, _Node] = {}
    links = []
    for row in rows:
        node = _Node(row, calls=row["calls_started"], errors=row["completed_error"], longest=row["inclusive_ns"])
        parent = nodes.get(row["parent_call_path_id"], top)
        parent.children.append(node)
        links.append((node, parent))
        nodes[row["call_path_id"]] = node
    for node, parent in reversed(links):
        _add(parent, node)
    return top


def _add(total: _Node, part: _Node) -> None:
    total.contexts += part.contexts
    total.calls += part.calls
    total.errors += part.errors
    total.longest = max(total.longest, part.longest)


def _choose(top: _Node, most: int) -> None:
    """Paths to errors take up to half of the rows, and the slowest paths the rest."""
    for budget, failing_only in ((most // 2, True), (most, False)):
        budget -= sum(1 for node, _ in _walk(top, Look()) if node.row)
        waiting: list[tuple[int, int, _Node]] = [(0, 0, top)]
        order = 0
        while waiting and budget > 0:
            node = heapq.heappop(waiting)[2]
            budget -= node is not top and not node.shown
            node.shown = True
            for child in node.children:
                if child.errors or not failing_only:
                    order += 1
                    heapq.heappush(waiting, (-child.longest, order, child))


def _walk(top: _Node, look: Look) -> Iterator[tuple[_Node, str]]:
    """Shown nodes in order, each with its indent. Hidden siblings come as one node with no row."""
    middle, last, onward = ("├ ", "└ ", "│ ") if look.graphics else ("  ", "  ", "  ")
    stack: list[tuple[_Node, tuple[str, ...], str]] = [(child, (), "") for child in reversed(_visible_children(top))]
    while stack:
        node, above, branch = stack.pop()
        indent = "".join(above) if len(above) <= DEEPEST_INDENT else f"{len(above) + 1:>{2 * DEEPEST_INDENT - 1}} "
        yield node, indent + branch
        children = _visible_children(node)
        above = (*above, "  " if branch == last else onward) if branch else ()
        stack += ((child, above, last if child is children[-1] else middle) for child in reversed(children))


def _visible_children(node: _Node) -> list[_Node]:
    hidden = _Node({}, contexts=0)
    for child in node.children:
        if not child.shown:
            _add(hidden, child)
    return [child for child in node.children if child.shown] + [hidden] * bool(hidden.contexts)


def _cells(node: _Node, guide: str, whole: int, look: Look) -> list[Text | str | Line]:
    if not (row := node.row):
        hidden = Text(f"{guide}({counted(node.contexts, 'more context')})", DIM)
        return [Text(number(node.calls), DIM), Text(number(node.errors), DIM), "", "", "", "", "", hidden]
    notes = [
        "spawned" * (row["edge_kind"] == "spawn"),
        "open" * (not row["timing_complete"]),
        "recursion folded in" * row["recursion_folded"],
        "several paths" * bool(row["overflow_reason"]),
    ]
    label = [
        Text(guide, DIM),
        Text(row["fqn"], RED if row["completed_error"] else ""),
        Text("".join(f" [{note}]" for note in notes if note), YELLOW),
        Text(f"  {row['call_site_file']}:{row['call_site_line']}" if row["call_site_file"] else "", DIM),
    ]
    share = row["inclusive_ns"] / (whole or 1)
    return [
        number(row["calls_started"]),
        Text(number(row["completed_error"]), RED),
        Text(number(row["completed_cancelled"]), YELLOW),
        duration(row["inclusive_ns"]),
        duration(row["self_ns"] or None),
        duration(row["await_ns"] or None),
        Text(_bar(share), CYAN) if look.graphics else f"{share:.0%}",
        label,
    ]


def _bar(share: float) -> str:
    cells, eighths = divmod(round(share * BAR_CELLS * 8), 8)
    return ("█" * cells + _EIGHTHS[eighths]).rstrip()
