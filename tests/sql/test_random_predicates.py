"""Random predicates over random values agree with a plain evaluation in Python, counts included."""

import operator
import random
from collections import Counter

import pytest
from memory_source import Absent, MemorySource, Unreadable

import everycall

UNKNOWN = object()
SCALARS = [0, 1, 1.0, -2.5, 2**53, 2**53 + 1, "", "a", "ab", "1", True, False]
MARKERS = [{"$unavailable": "truncated"}, {"$redacted": "a[redacted]"}]
PATHS = [(), ("a",), ("b",), ("a", "b"), ("a", 0), ("b", -1)]
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# The same rows and counts are due however the query reaches the table.
FORMS = [
    "SELECT duration_ns, {p} FROM calls WHERE fqn = 'f'",
    "WITH c AS (SELECT * FROM calls) SELECT duration_ns, {p} FROM c WHERE fqn = 'f'",
    "SELECT n, truth FROM (SELECT duration_ns AS n, fqn, {p} AS truth FROM calls) c WHERE fqn = 'f'",
]
FILTERS = [
    "SELECT duration_ns FROM calls WHERE {p} AND fqn = 'f'",
    "SELECT duration_ns FROM (SELECT 'f' AS name) w JOIN calls ON {p} AND fqn = name",
    "SELECT duration_ns FROM (SELECT * FROM calls UNION ALL SELECT * FROM calls WHERE false) u WHERE fqn = 'f' AND {p}",
    "SELECT x FROM generate_series(0, 59) x"
    " WHERE EXISTS (SELECT 1 FROM calls WHERE duration_ns = x AND fqn = 'f' AND {p})",
]


def random_value(chance, depth=0):
    roll = chance.random()
    if depth == 0 or (depth == 1 and roll < 0.2):
        return {key: random_value(chance, depth + 1) for key in chance.sample("ab", chance.randint(1, 2))}
    if depth == 1 and roll < 0.4:
        return [random_value(chance, 2) for _ in range(chance.randrange(3))]
    return chance.choice([*SCALARS, None, *MARKERS])


def state_of(value):
    if isinstance(value, Absent | Unreadable):
        return None if value.state == "not_applicable" else value.state
    return value.get("$unavailable") if isinstance(value, dict) else None


def state_within(value):
    if state_of(value) or not isinstance(value, dict | list):
        return state_of(value)
    if value == MARKERS[1]:
        return "redacted"
    states = {state_within(part) for part in (value.values() if isinstance(value, dict) else value)}
    return max(states - {None}, default=None)


def at(value, path):
    if value == Absent("not_applicable"):
        return None
    for step in path:
        if state_of(value):
            break
        if isinstance(value, list) and isinstance(step, int):
            value = value[step] if value else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def kind(value):
    return float if type(value) is int else type(value)


def equal(left, right):
    if kind(left) is not kind(right):
        return False
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(equal(left[key], right[key]) for key in left)
    return len(left) == len(right) and all(map(equal, left, right)) if isinstance(left, list) else left == right


def either(truths):
    return next((truth for truth in (True, UNKNOWN, None) if any(each is truth for each in truths)), False)


def negated(truth):
    return not truth if isinstance(truth, bool) else truth


class Predicate:
    """`sql`, `test(args)` as True, False, None or UNKNOWN, and `paths`: whether each is needed whole."""

    def __init__(self, chance):
        self.chance = chance
        self.paths = {}
        self.sql, self.test = self.predicate(chance.randrange(3))

    def path(self, whole):
        path = self.chance.choice(PATHS)
        self.paths[path] = self.paths.get(path) or whole
        return "args" + "".join(f"[{step!r}]" for step in path), lambda args: at(args, path)

    def literal(self):
        value = self.chance.choice(SCALARS)
        return repr(value), lambda args: value

    def operand(self):
        sql, get = self.path(whole=True)
        if self.chance.random() < 0.8:
            return sql, get
        other_sql, other = self.literal()
        return f"coalesce({sql}, {other_sql})", lambda args: other(args) if get(args) is None else get(args)

    def comparison(self, symbol, left, right):
        def test(args):
            a, b = left(args), right(args)
            if state_within(a) or state_within(b):
                return UNKNOWN
            if a is None or b is None:
                return None
            if symbol in ORDERINGS:
                return ORDERINGS[symbol](a, b) if kind(a) is kind(b) and kind(a) in (float, str, bool) else None
            return equal(a, b) == (symbol == "=")

        return test

    def predicate(self, depth):
        if depth == 0:
            return self.atom()
        choice = self.chance.choice(["AND", "OR", "NOT", "IS NOT TRUE"])
        sql, test = self.predicate(depth - 1)
        if choice == "NOT":
            return f"(NOT {sql})", lambda args: negated(test(args))
        if choice == "IS NOT TRUE":
            return f"({sql} IS NOT TRUE)", lambda args: UNKNOWN if test(args) is UNKNOWN else test(args) is not True
        other_sql, other = self.predicate(depth - 1)
        flip = negated if choice == "AND" else lambda truth: truth
        return f"({sql} {choice} {other_sql})", lambda args: flip(either([flip(test(args)), flip(other(args))]))

    def atom(self):
        choice = self.chance.choice(["=", "<>", *ORDERINGS, "IS NULL", "IN", "LIKE"])
        if choice == "IS NULL":
            sql, get = self.path(whole=False)
            return f"({sql} IS NULL)", lambda args: UNKNOWN if state_of(get(args)) else get(args) is None
        if choice == "LIKE":
            sql, get = self.path(whole=False)
            return f"({sql} LIKE 'a%')", lambda args: starts_with_a(get(args))
        sql, get = self.operand()
        if choice == "IN":
            items = [self.literal() for _ in range(3)]
            tests = [self.comparison("=", get, item) for _, item in items]
            return f"({sql} IN ({', '.join(text for text, _ in items)}))", lambda args: either([t(args) for t in tests])
        other_sql, other = self.operand() if self.chance.random() < 0.4 else self.literal()
        return f"({sql} {choice} {other_sql})", self.comparison(choice, get, other)

    def evaluations(self, values):
        read = [value for value in values if value != Absent("not_applicable")]
        states = [
            (state_within if whole else state_of)(at(value, path))
            for value in read
            for path, whole in self.paths.items()
        ]
        reasons = Counter(filter(None, states))
        return {
            "attempted": len(states),
            "available": states.count(None),
            "unavailable": reasons.total(),
            "byReason": dict(reasons),
        }


def starts_with_a(value):
    if state_of(value):
        return UNKNOWN
    return None if value is None else value == MARKERS[1] or (isinstance(value, str) and value.startswith("a"))


@pytest.mark.parametrize("seed", range(8))
def test_sql_agrees_with_python(seed):
    chance = random.Random(seed)
    # Odd seeds have few unknowns, because a path that meets none is compiled differently.
    absences = [Absent("not_applicable"), *([] if seed % 2 else [Absent("expired"), Unreadable("corrupt")])]
    values = [chance.choice(absences) if chance.random() < 0.15 else random_value(chance) for _ in range(60)]
    source = MemorySource(calls=[{"duration_ns": n, "fqn": "fg"[n >= 50], "args": v} for n, v in enumerate(values)])
    for _ in range(6):
        predicate = Predicate(chance)
        truths = dict(enumerate(map(predicate.test, values[:50])))

        sql = chance.choice(FORMS).format(p=predicate.sql)
        selected = everycall.query(sql, source=source)
        answered = {n: UNKNOWN if isinstance(cell, dict) else cell for n, cell in map(dict.values, selected.rows)}
        assert answered == truths, sql
        assert selected.outcome["valueEvaluations"] == predicate.evaluations(values[:50]), sql

        sql = chance.choice(FILTERS).format(p=predicate.sql)
        filtered = everycall.query(sql, source=source)
        assert sorted(n for row in filtered.rows for n in row.values()) == [n for n in truths if truths[n] is True], sql
        assert filtered.outcome["valueEvaluations"] == predicate.evaluations(values[:50]), sql
