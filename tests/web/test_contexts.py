"""However a tree is cut, what is shown and what is counted as hidden add up to all of it."""

import random

import pytest

from everycall.web import contexts


def random_rows(chance):
    reach = chance.choice((1, 5, 10_000))
    return [
        {
            "node_id": f"n{number}",
            "parent_node_id": f"n{chance.randrange(max(number - reach, 0), number) // chance.choice((1, 1, 50))}"
            if number
            else None,
            "edge_kind": chance.choice(("call", "spawn")),
            "calls": chance.randrange(1, 9),
            "errors": int(chance.random() < 0.002),
            "self_ns": chance.choice((0, 5, chance.randrange(10**6))),
            "await_ns": chance.choice((0, chance.randrange(10**6))),
        }
        for number in range(chance.choice((1, 30, 3000)))
    ]


@pytest.mark.parametrize("seed", range(30))
def test_nothing_is_lost_or_counted_twice(seed):
    rows = random_rows(random.Random(seed))
    lines = contexts.lines(contexts.link(rows)[""], 0)
    shown = [line.context.row for line in lines if line.skip is None]
    hidden = [line.context for line in lines if line.skip is not None]
    assert len(shown) == min(len(rows), contexts.SHOWN_CONTEXTS)
    assert len(shown) + sum(rest.count for rest in hidden) == len(rows)
    for name in ("calls", "errors"):
        counted = sum(row[name] for row in shown) + sum(getattr(rest, name) for rest in hidden)
        assert counted == sum(row[name] for row in rows)
    ends = {}
    for box in sorted(contexts.flame(lines), key=lambda box: box.start):
        assert ends.get(box.level, 0) - 1e-6 <= box.start <= 100 + 1e-6 - box.width
        ends[box.level] = box.start + box.width
