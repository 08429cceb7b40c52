"""Value columns in SQL: what they answer, what they count and what they load."""

import json

import pytest
from memory_source import Absent, MemorySource, Unreadable

import everycall
from everycall.sql import QueryError, Session
from everycall.sql.values import reader

LOST, WITHHELD, CUT, REDACTED = ({"$unavailable": state} for state in ("lost", "not_captured", "truncated", "redacted"))
BOTH = {"lost": 1, "not_captured": 1}
ARGUMENTS = [
    {"n": 1, "s": "a", "tags": [1, "x"], "at": "2030-01-01T05:00:00+00:00"},
    {"s": "b", "n": 2.5},
    {"n": 1.0, "s": {"$redacted": "key [redacted]"}},
    Absent("not_captured"),
    Unreadable("lost"),
    {"n": None},
]


@pytest.fixture
def source():
    return MemorySource(
        runs=[
            {"run_id": "r1", "total_calls": 1, "started_at": "2030-01-01 00:00:00Z", "input": {"n": 1}},
            {"run_id": "r2", "total_calls": 2},
            {"run_id": "r3", "total_calls": 3},
        ],
        calls=[
            {"call_id": f"c{n}", "execution_id": f"r{1 + n // 3}", "fqn": "fg"[n // 3], "duration_ns": n, "args": args}
            for n, args in enumerate(ARGUMENTS)
        ],
    )


def ask(source, sql, **params):
    result = everycall.query(sql, params, source=source)
    reasons = result.outcome["valueEvaluations"]["byReason"]
    assert result.outcome["resultState"] == ("incomplete" if reasons else "complete")
    return [tuple(row.values()) if len(row) > 1 else next(iter(row.values())) for row in result.rows], reasons


@pytest.mark.parametrize(
    ("value", "expression", "expected"),
    [
        ([1, 2, 3], "args[0], args[-1], args[3], args[-4], args['a']", (1, 3, None, None, None)),
        ({"a": {"b": [5]}}, "args -> 'a' -> 'b' -> 0, args -> 'a' ->> 'b'", (5, "[5]")),
        ({"a": 1, "A": 2}, "args['a'] + 0, args['A'] + 0", (1, 2)),
        ({"b": [1.0], "a": 2}, """args = '{"a": 2.0, "b": [1]}'::jsonb, args['b'] = ARRAY[1]""", (True, True)),
        (
            2**53 + 1,
            f"args = {2**53}, args > {2**53}, args::bigint, sum(args) OVER ()",
            (False, True, 2**53 + 1, 2**53 + 1),
        ),
        (10**40, f"args = {10**40}, args = {10**40 + 1}, args", (True, False, 10**40)),
        (0.000001, "args = 0.000001, args = 1e-6::float + duration_ns", (True, True)),
        ("5", "args = 5, args <> 5, args > 4, args::int", (False, True, None, 5)),
        (True, "args = 1, args = true, NOT args, args IS TRUE", (False, True, False, True)),
        ("\x1f\n'\"é", "args = (chr(31) || chr(10) || '''\"é'), length(args)", (True, 5)),
        ("[redacted]", "args = '[redacted]'", True),
        ({"$decimal": "1.10"}, "args = 1.1, args > 1, args", (True, True, {"$decimal": "1.10"})),
        ({"$float": "-Infinity"}, "args < 0", True),
        ({"$map": [[3, "c"], [1, "a"]]}, "args[1], args[2], length(args)", ("a", None, 2)),
        ({"$map": [[3, "c"], [1, {"$more": CUT}], [{"$more": CUT}]]}, "args[3], args[1], args[2]", ("c", CUT, CUT)),
        ({"$$unavailable": "lost"}, "args['$unavailable'] = 'lost'", True),
        ({"$opaque": "Client"}, "args IS NULL, args['$opaque']", (False, "Client")),
        ({"$opaque": "Client"}, "args['key']", {"$unavailable": "unsupported"}),
        ([1, {"$more": CUT}], "args[0], args[1], args[-1], length(args)", (1, CUT, CUT, CUT)),
        ({"a": 1, "$more": CUT}, "args['a'], args['b'] IS NULL", (1, CUT)),
        ({"a": 1, "b": REDACTED}, "args['a'] = 1, args['b']['c'], args = 1", (True, REDACTED, REDACTED)),
        (
            {"$truncated": "Ab[truncated]", "length": 9},
            "args, lower(args) LIKE 'ab%', lower(args) = 'ab'",
            ("Ab[truncated]", True, CUT),
        ),
        ({"k": ['say "hi"', 7, CUT]}, "value_text(args)", 'k\nsay "hi"\n7'),
        (["p", 1], "'p' = ANY(args), list_contains(args, 2), args::text[]", (True, False, ["p", "1"])),
        (Absent("not_applicable"), "args, args['a'] IS NULL, coalesce(args, 7)", (None, True, 7)),
    ],
)
def test_one_value(value, expression, expected):
    source = MemorySource(calls=[{"args": value, "duration_ns": 0}])
    assert ask(source, f"SELECT {expression} FROM calls")[0] == [expected]


@pytest.mark.parametrize(
    ("sql", "expected", "reasons"),
    [
        ("SELECT args['s'] FROM calls WHERE fqn = 'f' ORDER BY call_id", ["a", "b", "key [redacted]"], {}),
        ("SELECT call_id FROM calls WHERE args['n'] IS NULL", ["c5"], BOTH),
        ("SELECT call_id FROM calls WHERE fqn = 'f' AND args['s'] LIKE 'key%'", ["c2"], {}),
        ("SELECT call_id FROM calls WHERE fqn = 'f' AND args['s'] <> 'a'", ["c1"], {"redacted": 1}),
        ("SELECT call_id FROM calls c, runs r WHERE run_id = 'r1' AND args['at'] > r.started_at", ["c0"], BOTH),
        (
            "SELECT args['n'] AS n, count(*) FROM calls WHERE call_id <> 'c3' GROUP BY n ORDER BY n DESC",
            [(None, 1), (2.5, 1), (1, 2), (LOST, 1)],
            {"lost": 1},
        ),
        (
            """SELECT sum(args['n']), max(args['n']), count(DISTINCT args['n']), avg(args['n']) FROM calls
               GROUP BY fqn ORDER BY fqn""",
            [(4.5, 2.5, 2, 1.5), (LOST, LOST, 0, LOST)],
            BOTH,
        ),
        ("SELECT array_agg(args['n'] ORDER BY call_id) FROM calls", [[1, 2.5, 1, WITHHELD, LOST, None]], BOTH),
        (
            "SELECT lag(args['n']) OVER w FROM calls WINDOW w AS (ORDER BY call_id) ORDER BY call_id",
            [None, 1, 2.5, 1, WITHHELD, LOST],
            BOTH,
        ),
        (
            """WITH c AS (SELECT fqn, args['n']::float AS n, args AS a FROM calls) SELECT a['s'] FROM c
               WHERE fqn = 'f' AND n > 2""",
            ["b"],
            {},
        ),
        ("SELECT count(*) FROM (SELECT coalesce(args['n']::int, 0) AS n FROM calls) c WHERE n = 0", [1], BOTH),
        (
            "SELECT args['n'] FROM (SELECT * FROM calls JOIN runs ON run_id = execution_id) j WHERE call_id = 'c1'",
            [2.5],
            {},
        ),
        ("SELECT call_id FROM calls JOIN runs ON args['n'] = input['n'] ORDER BY 1", ["c0", "c2"], BOTH),
        (
            "SELECT run_id FROM runs LEFT JOIN calls ON run_id = execution_id WHERE args IS NULL",
            ["r3"],
            BOTH,
        ),
        (
            """SELECT run_id, call_id FROM runs LEFT JOIN calls ON run_id = execution_id AND fqn = 'f' AND args['n'] > 2
               ORDER BY 1""",
            [("r1", "c1"), ("r2", None), ("r3", None)],
            {},
        ),
        (
            """SELECT NOT EXISTS (SELECT * FROM calls WHERE execution_id = run_id AND args['n'] = 1)
               FROM runs ORDER BY run_id""",
            [False, LOST, True],
            BOTH,
        ),
        (
            """SELECT (SELECT count(*) FROM calls WHERE execution_id = run_id AND args['n'] = 1)
               FROM runs ORDER BY run_id""",
            [2, LOST, 0],
            BOTH,
        ),
        (
            """SELECT run_id FROM runs WHERE run_id = 'r1' AND EXISTS (SELECT 1 FROM calls
               WHERE execution_id = run_id AND args['n'] = 1)""",
            ["r1"],
            {},
        ),
        (
            """SELECT run_id FROM runs c WHERE EXISTS (SELECT 1 FROM calls d
               WHERE execution_id = c.run_id AND NOT EXISTS (
                   SELECT 1 FROM calls c WHERE c.call_id = d.call_id AND c.args['n'] IS NOT NULL))""",
            ["r2"],
            BOTH,
        ),
        ("SELECT total_calls IN (SELECT args['n'] FROM calls) FROM runs ORDER BY run_id", [True, LOST, LOST], BOTH),
        ("SELECT run_id FROM runs WHERE run_id NOT IN (SELECT execution_id FROM calls WHERE args['n'] = 1)", [], BOTH),
        (
            "SELECT args['n'] FROM calls WHERE fqn = 'f' UNION SELECT total_calls FROM runs ORDER BY 1",
            [1, 2, 2.5, 3],
            {},
        ),
        ("SELECT args['n'] FROM calls WHERE fqn = 'f' EXCEPT SELECT total_calls FROM runs", [2.5], {}),
        ("SELECT 'x' UNION ALL SELECT args['n']::text FROM calls WHERE call_id = 'c4'", ["x", LOST], {"lost": 1}),
        ("SELECT DISTINCT ON (fqn) args['n'] FROM calls ORDER BY fqn, duration_ns DESC", [1, None], {}),
        (
            "SELECT sum(args['n']) FROM calls WHERE execution_id IN (SELECT run_id FROM runs WHERE input['n'] = 1)",
            [4.5],
            {},
        ),
    ],
)
def test_unknowns_are_followed_through_a_query(source, sql, expected, reasons):
    assert ask(source, sql) == (expected, reasons)


def test_parameters_compare_as_values(source):
    assert ask(source, "SELECT run_id FROM runs WHERE input = :value", value={"n": 1.0}) == (["r1"], {})
    sql = "SELECT call_id FROM calls WHERE fqn = 'f' AND args[:key] IN :numbers"
    assert ask(source, sql, key="n", numbers=[2.5, "1"]) == (["c1"], {})


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT 1 FROM runs LEFT JOIN calls ON run_id = execution_id AND args['n'] = 1", "outer join"),
        (
            "SELECT 1 FROM runs LEFT JOIN (SELECT * FROM calls WHERE args['n'] = 1) c ON run_id = execution_id",
            "outer join",
        ),
        ("SELECT total_calls FROM runs EXCEPT SELECT args['n'] FROM calls", "EXCEPT"),
        ("SELECT run_id FROM runs EXCEPT SELECT execution_id FROM calls WHERE args['n'] = 1", "EXCEPT"),
        ("SELECT 1 FROM runs WHERE 5 > ALL (SELECT duration_ns FROM calls WHERE args['n'] = 1)", "ALL"),
        ("SELECT args[fqn] FROM calls", "not a constant"),
        ("SELECT coalesce(args, output)['n'] FROM calls", "computed value"),
        ("SELECT unnest(args['tags']) FROM calls", "unnested"),
        ("SELECT 1 FROM calls WHERE (args['n'], fqn) IS DISTINCT FROM (1, 'f')", "row"),
        ("SELECT sum(args['s']) FROM calls", "not a number"),
        ("SELECT 1 FROM calls WHERE args['s']", "not a boolean"),
    ],
)
def test_what_cannot_be_answered_rightly_is_refused(source, sql, said):
    with pytest.raises(QueryError, match=said) as caught:
        ask(source, sql)
    assert caught.value.exit_code == 2


@pytest.mark.parametrize(
    ("sql", "loaded", "attempted"),
    [
        ("SELECT fqn FROM calls", 0, 0),
        (
            "SELECT 1 FROM calls a WHERE EXISTS (FROM calls b WHERE b.args = a.args AND b.duration_ns > a.duration_ns)",
            500,
            1999,
        ),
        ("SELECT args FROM calls ORDER BY duration_ns DESC LIMIT 20", 20, 20),
        ("SELECT * FROM (SELECT * FROM calls) c ORDER BY duration_ns DESC LIMIT 20", 20, 20),
        ("SELECT args['n']::int + 1 FROM calls ORDER BY duration_ns DESC LIMIT 20 OFFSET 5", 20, 20),
        ("SELECT count(*) FROM calls WHERE args['n'] > 5 AND args['n'] < 9", 500, 1000),
        ("SELECT args FROM calls WHERE args['n'] < 3 AND duration_ns < 100", 100, 103),
        ("SELECT 1 FROM calls a JOIN calls b ON a.args['n'] = b.args['n'] WHERE a.duration_ns < 10", 500, 1010),
    ],
)
def test_only_the_values_needed_are_loaded_and_each_once(sql, loaded, attempted):
    source = MemorySource(calls=[{"duration_ns": n, "args": {"n": n % 500}} for n in range(1000)])
    outcome = everycall.query(sql, source=source).outcome
    assert (len(source.loaded), outcome["valueEvaluations"]["attempted"]) == (loaded, attempted)


def test_a_random_sample_is_drawn_once():
    source = MemorySource(calls=[{"args": {"n": n}} for n in range(300)])
    sql = "SELECT count(args['n']) FROM (SELECT args FROM calls ORDER BY random() LIMIT 10) c WHERE args['n'] >= 0"
    assert ask(source, sql) == ([10], {})
    assert ask(source, "SELECT count(*) - count(args['n']) FROM calls WHERE random() < 0.5") == ([0], {})


def test_batches_shrink_before_large_values_come(monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 100_000)
    values = [*range(1500), *(f"{n:5000}" for n in range(500))]
    source = MemorySource(calls=[{"duration_ns": n, "args": value} for n, value in enumerate(values)])
    batches = []
    load = source.load_values
    source.load_values = lambda cids: batches.append(load(cids)) or batches[-1]
    assert ask(source, "SELECT args FROM calls ORDER BY duration_ns") == (values, {})
    assert max(sum(map(len, batch.values())) for batch in batches) < 800_000


def test_explain_loads_nothing(source):
    answer = Session(source).stream("SELECT args FROM calls WHERE fqn = 'f' AND args['n'] = 1", explain=True)
    steps = json.dumps(list(answer.batches()))
    assert "load args['n']" in steps
    assert (source.loaded, answer.outcome["resultState"]) == ([], "complete")


@pytest.mark.parametrize(
    ("sql", "rows", "reasons"),
    [
        ("count(CASE WHEN args_state <> 'not_captured' AND duration_ns <> 4 THEN args END) FROM calls", [4], {}),
        ("count(CASE WHEN args_state <> 'not_captured' THEN args['n'] END) > 0 FROM calls", None, {"lost": 1}),
        ("CASE WHEN args_state <> 'not_captured' THEN args END FROM calls WHERE duration_ns = 3", [None], {}),
        ("sum(CASE fqn WHEN 'g' THEN 10 ELSE args['n'] + 0 END) FROM calls", [34.5], {}),
        ("count(*) FROM calls WHERE CASE WHEN fqn = 'g' THEN false WHEN args['n'] = 1 THEN true END", [2], {}),
        ("CASE WHEN fqn = 'f' THEN args['n'] END AS n FROM calls GROUP BY 1 ORDER BY 1", [1, 2.5, None], {}),
        (
            "CASE WHEN duration_ns = 0 THEN args['n'] WHEN duration_ns = 1 THEN args['n'] END"
            " FROM calls ORDER BY call_id",
            [1, 2.5, None, None, None, None],
            {},
        ),
        (
            "CASE WHEN duration_ns = 0 THEN sum(args['n']) OVER () END FROM calls WHERE fqn = 'f' ORDER BY call_id",
            [4.5, None, None],
            {},
        ),
        ("CASE WHEN fqn = 'g' THEN args['n'] END FROM calls", None, BOTH),
    ],
)
def test_a_branch_that_is_not_taken_reads_no_value(source, sql, rows, reasons):
    found, why = ask(source, f"SELECT {sql}")
    assert why == reasons
    assert rows is None or found == rows


@pytest.mark.parametrize(
    "text",
    [b'"\xff"', b"1e999", b'{"$decimal":"x"}', b'{"$decimal":[]}', b'{"$fraction":[1,0]}', b'{"$unavailable":[]}'],
)
def test_a_value_that_the_recorder_would_not_write_spoils_no_other_row(text):
    source = MemorySource(calls=[{"duration_ns": n, "args": n} for n in range(3)])
    source.values[next(iter(source.values))] = text
    for sql, expected in (("args", [1, 2]), ("args = 1", [True, False])):
        assert ask(source, f"SELECT {sql} FROM calls ORDER BY duration_ns")[0][1:] == expected
