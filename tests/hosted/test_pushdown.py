"""Generated queries give the same rows whether ClickHouse filters and rolls up or DuckDB reads everything."""

import random
import re

import duckdb
import made_up
import pytest
from deployment import typed

from everycall.evidence.facts import BUCKET_BITS, Context, Function, Path, Revision, Run, Usage
from everycall.hosted import pushdown
from everycall.spool.upload.client import Client
from everycall.spool.upload.shipping import Shipper
from everycall.sql import Session
from everycall.sql.passes import prepare

SEED = 0
START = 1_800_000_000 * 10**9
TEXTS = [None, "", "acme", "Acme", "o'neil", "back\\slash", "é", "{x:String}", "%s"]
INSTANTS = [
    "'2027-01-15 09:00:00'",
    "'2027-01-16'",
    "'2027-01-15 12:00+02'::timestamp",
    "timestamptz '2027-01-15 12:00+02'",
    "date '2027-01-17' - interval '5 hours'",
]
QUOTED = [f"'{text.replace("'", "''")}'" for text in TEXTS[1:]]
# For each relation: keys to group by, numbers, and the constants that each column is compared with.
SHAPES = {
    "runs": (
        [
            "tenant",
            "status",
            "kind",
            "http_status",
            "token_state",
            "date_trunc('hour', started_at)",
            "started_at::date",
            "date_trunc('day', started_at, 'Asia/Kolkata')",
            "to_char(date_trunc('hour', started_at), 'Dy HH12 AM')",
            "extract(second from started_at) / 2",
        ],
        ["total_calls", "input_tokens", "duration_ns", "http_status", "llm_calls"],
        {
            "tenant": QUOTED,
            "status": ["'running'", "'abandoned'", "'failed'"],
            "input_tokens": ["0", "3", "-1", "2.5", "'3'", "NULL"],
            "http_status": ["200", "500", "99999999999999999999"],
            "started_at": INSTANTS,
            "evidence_state": ["'ready'", "'partial'"],
        },
    ),
    "calling_contexts": (
        ["fqn", "path", "depth", "recursion_folded", "revision_id"],
        ["calls_started", "calls_errored", "self_ns", "inclusive_ns", "depth"],
        {"fqn": ["'app.f1'"], "calls_errored": ["0", "1"], "recursion_folded": ["true"], "self_ns": ["500"]},
    ),
    "llm_usage": (["model", "token_state"], ["input_tokens", "llm_calls"], {"model": QUOTED, "input_tokens": ["3"]}),
}


def write_runs(team, chance):
    """One process ended with runs open, and another still has some."""
    for name in "12":
        writer = team.writer(name)
        dictionary = {
            Revision: [Revision("rev", "s", "c", "1", START, None, {})],
            Function: [Function("rev", n, f"app.f{n % 2}", "function", "project") for n in (1, 2, 3)],
            Path: [Path("rev", n, n - 1 or None, n, None, n - 1, "call") for n in (1, 2, 3)],
        }
        writer.spool.append(dictionary, {}, [])
        for number in range(150):
            run = made_up.run(writer.id(f"r{number}"), chance.choice(["succeeded", "succeeded", "failed", "running"]))
            run.started_at = START + chance.randrange(40) * 3600 * 10**9 + chance.choice([0, 1, 999, 10**11])
            run.tenant, run.http_status = chance.choice(TEXTS), chance.choice([None, 200, 500])
            run.input_tokens, run.llm_calls = chance.choice([None, 0, 3, 70]), chance.randrange(2)
            run.duration_ns = chance.choice([5, 77, 2**58])
            contexts = [made_up.context(run.run_id, node, chance.randrange(1, 9)) for node in (1, 2, 3)]
            for context in contexts:
                context.calls_errored, context.await_ns = chance.randrange(2), chance.choice([0, 40])
                context.recursion_folded = chance.random() < 0.2
                context.histogram = [context.calls_started << BUCKET_BITS | chance.randrange(20, 60)]
            usage = Usage(run.run_id, 1, "openai", chance.choice(TEXTS[1:]), START, 1, input_tokens=run.input_tokens)
            facts = {Run: [run], Context: contexts, Usage: [usage]}
            writer.spool.append(*(({}, facts) if run.status == "running" else (facts, {})), [])
        writer.seal() if name == "2" else writer.spool.close()
    team.send(team.local.store)
    return writer


def condition(chance, constants, prefix="", depth=2):
    if depth and chance.random() < 0.4:
        left, right = (condition(chance, constants, prefix, depth - 1) for _ in "12")
        return chance.choice([f"{left} AND {right}", f"({left} OR {right})", f"NOT ({left})"])
    name = chance.choice(list(constants))
    one, other = chance.choices(constants[name], k=2)
    tests = [f"{operator} {one}" for operator in ("=", "<>", "<", ">=")]
    tests += [
        "IS NULL",
        "IS NOT NULL",
        f"IN ({one}, {other})",
        f"NOT IN ({one}, {other})",
        f"BETWEEN {one} AND {other}",
    ]
    return f"{prefix}{name} {chance.choice(tests)}"


def generate(chance):
    relation = chance.choice(["runs", *SHAPES])
    keys, numbers, constants = SHAPES[relation]
    where = condition(chance, constants)
    if chance.random() < 0.2:
        join = chance.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
        on_both = f"{condition(chance, SHAPES['runs'][2], 'a.', 0)} AND {condition(chance, constants, 'b.', 0)}"
        return f"SELECT count(*), count(b.run_id) FROM runs a {join} {relation} b USING (run_id) WHERE {on_both}"
    one, other = chance.choices(numbers, k=2)
    aggregates = [f"{function}({name})" for function in ("sum", "min", "max", "count") for name in (one, other)]
    aggregates += ["count(*)", "sum(1)", f"sum({one} + {other})", f"sum({one} + 1)", f"count(DISTINCT {one})"]
    aggregates += [f"avg({one})::real", f"sum({one}) FILTER (WHERE {condition(chance, constants, depth=0)})"]
    aggregates += [f"round(100 * sum({one}) / nullif(sum({other}), 0), 2)", f"sum({one}) / 7"]
    aggregates += [f"sum(DISTINCT {one})", f"sum(sum({one})) OVER ()"]
    aggregates += {"runs": ["max(started_at)"], "calling_contexts": ["duration_quantile(duration_histogram, 0.7)"]}.get(
        relation, []
    )
    grouped = chance.sample(keys, chance.randrange(3))
    outputs = ", ".join(grouped + chance.sample(aggregates, chance.randint(1, 3)))
    return f"SELECT {outputs} FROM {relation} WHERE {where}" + f" GROUP BY {', '.join(grouped)}" * bool(grouped)


def scans(sql, **params):
    prepared = prepare(sql, params, False)
    columns = {column.name for relation in prepared.relations.values() for column in relation.columns}
    return pushdown.plan(duckdb.connect(), list(prepared.relations), columns, prepared.plain, erasing=False)


@pytest.mark.parametrize("deployment", ["embedded"], indirect=True)
def test_generated_queries_give_the_local_answer(team):
    chance = random.Random(SEED)
    queries = [generate(chance) for _ in range(120)]
    shipper = Shipper(str(team.local.store), Client(team.url, team.token))
    with write_runs(team, chance) as writer, Session(team.local.store) as local:
        for sql in queries:
            shipper.ship(writer.session, even_nothing=True)  # However long this takes, the process is not silent.
            assert typed(team.query(sql).rows) == typed(local.query(sql).rows), sql
    assert sum(any(scan.rollup for scan in scans(sql).values()) for sql in queries) > 30


@pytest.mark.parametrize(
    ("sql", "table", "keys"),
    [
        ("SELECT fqn, sum(calls_errored + calls_cancelled), sum(self_ns) FROM calling_contexts GROUP BY 1", Context, 2),
        ("SELECT duration_quantile(duration_histogram, 0.5) FROM calling_contexts WHERE fqn = 'a'", Context, 2),
        (
            "SELECT status, count(*), max(started_at) FROM runs WHERE started_at > now() - interval '1 day' GROUP BY 1",
            Run,
            1,
        ),
        ("SELECT date_trunc('day', started_at), sum(input_tokens) AS input_tokens FROM runs GROUP BY 1", Run, 1),
    ],
)
def test_a_dashboard_query_moves_groups(sql, table, keys):
    sent = scans(sql)[table].for_clickhouse("facts WHERE 1")
    assert len(re.findall(r"`\w+`", sent.partition("GROUP BY")[2])) == keys, sent


def test_a_run_is_looked_up_by_its_id_in_every_table():
    for scan in scans("SELECT * FROM runs WHERE run_id = :run", run="r1").values():
        assert "run_id = 'r1'" in scan.for_clickhouse("facts WHERE 1") or "feedback_id" in scan.for_clickhouse("")
