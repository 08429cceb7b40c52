"""SQL that is mangled, and SQL over values whose answer is known from plain columns."""

import re
from collections import Counter

from memory_source import Absent, MemorySource

import everycall
from everycall.sql import QueryError

SECRET = "outside-the-catalog"
QUERIES = [
    "SELECT fqn, count(*), sum(args['n']) FROM calls WHERE args['s'] LIKE 'a%' GROUP BY 1 HAVING count(*) > 0",
    "SELECT r.run_id, c.args -> 'n' FROM runs r LEFT JOIN calls c ON c.execution_id = r.run_id ORDER BY 2 LIMIT 3",
    "WITH x AS (SELECT args AS a, fqn FROM calls) SELECT DISTINCT a['n']::int, rank() OVER (ORDER BY fqn) FROM x",
    "SELECT CASE WHEN fqn = 'f' THEN args['n'] ELSE coalesce(output, args) END FROM calls UNION SELECT 1",
    "SELECT * FROM runs WHERE EXISTS (SELECT 1 FROM calls WHERE args['n'] IN (1, 2) AND execution_id = run_id)",
    "SELECT extract(year FROM now() - interval '1 day'), x FROM generate_series(1, 3) AS t(x), unnest(ARRAY[1]) u",
    "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY args['n']) FILTER (WHERE fqn BETWEEN 'a' AND 'f') FROM calls",
]
TOKEN = re.compile(r"'[^']*'|\w+|::|->|\S")
WORDS = sorted({word for sql in QUERIES for word in TOKEN.findall(sql)})
WORDS += r"""NULL NOT ALL ANY LATERAL USING NATURAL FULL EXCEPT RECURSIVE VALUES IS COLLATE OFFSET QUALIFY ESCAPE
    TABLE :p $1 ? || ->> #> @> ~ - / % 1e999 99999999999999999999999 '' E'\'' $$'$$ "a""b" "" .* [] [1:2] {}
    ; -- /* jsonb 'secret.csv' "secret.csv" read_text('secret.csv') query('FROM"secret.csv"') getenv('HOME')
    duckdb_settings() duckdb_tables information_schema.tables pg_tables sqlite_master
    current_setting('temp_directory')""".split()  # noqa: SIM905
NUMBERS = [None, 0, 1, 1, 2, 3, -1, None, 2, 5]


def _source():
    """`args['n']` is the same as `duration_ns`, except in the rows of `lost`, which have no value."""
    rows = [
        {"call_id": f"c{at}", "execution_id": f"r{at % 3}", "fqn": "fg"[at % 2], "duration_ns": n, "args": {"n": n}}
        for at, n in enumerate(NUMBERS)
    ]
    rows.append({"call_id": "x", "execution_id": "r0", "fqn": "lost", "duration_ns": 4, "args": Absent("lost")})
    return MemorySource(calls=rows, runs=[{"run_id": f"r{number}"} for number in range(4)])


def mutated(draw, folder):
    (folder / "secret.csv").write_text(f"a\n{SECRET}\n")
    words = TOKEN.findall(draw.choice(QUERIES))
    for _ in range(draw.choice((1, 1, 2))):
        at = draw.randrange(len(words))
        words[at : at + draw.randrange(3)] = draw.choices(WORDS, k=draw.choice((0, 1, 1, 1, 2)))
    sql = " ".join(words)
    try:
        seen = str(everycall.query(sql, source=_source(), max_rows=100).rows)
    except QueryError as error:
        seen = str(error)
        if error.code == "internal":
            raise AssertionError(f"{error.message} {sql}") from error
    assert SECRET not in seen, sql
    assert "everycall-query-" not in seen, sql


def _number(draw, depth):
    if depth <= 0:
        return draw.choice(("@", "@", "@", "1", "2", "calls.duration_ns"))
    forms = ("({} + {})", "coalesce({}, {})", "nullif({}, {})", "CASE WHEN {c} THEN {} ELSE {} END", "abs({})")
    forms += ("CASE WHEN fqn <> 'lost' THEN {} END", "CASE fqn WHEN 'lost' THEN 0 WHEN 'f' THEN {} ELSE {} END")
    return draw.choice(forms).format(_number(draw, depth - 1), _number(draw, depth - 2), c=_test(draw, depth - 1))


def _test(draw, depth):
    if depth > 0 and draw.random() < 0.4:
        form = draw.choice(("({} AND {})", "({} OR {})", "(NOT {})", "({} IS NOT TRUE)"))
        return form.format(_test(draw, depth - 1), _test(draw, depth - 1))
    forms = ("({} = {})", "({} < {})", "({} IS NULL)", "({} IN (1, {}))", "({} IS DISTINCT FROM {})", "(fqn = 'f')")
    return draw.choice(forms).format(_number(draw, depth - 1), _number(draw, 0))


def answers(draw, folder):
    """An answer that is `complete` is the one that the lost value would have given."""
    shapes = (
        "SELECT call_id, {n} FROM calls WHERE {c}",
        "SELECT {n}, count(*) FROM calls GROUP BY 1",
        "SELECT fqn, sum({n}), count({m}) FILTER (WHERE {c}) FROM calls GROUP BY fqn",
        "SELECT call_id, sum({n}) OVER (PARTITION BY execution_id) FROM calls",
        "SELECT call_id FROM calls ORDER BY {n} DESC NULLS LAST, call_id LIMIT 4",
        "SELECT run_id, (SELECT max({n}) FROM calls WHERE execution_id = run_id) FROM runs",
        "SELECT run_id, {m} FROM runs LEFT JOIN calls ON execution_id = run_id AND {c}",
        "SELECT DISTINCT x FROM (SELECT {n} AS x FROM calls) t WHERE x IS NOT NULL",
    )
    sql = draw.choice(shapes).format(n=_number(draw, 2), m=_number(draw, 1), c=_test(draw, 2))
    try:
        result = everycall.query(sql.replace("@", "args['n']"), source=_source())
    except QueryError as error:
        if error.code != "unsupported":
            raise AssertionError(f"{error.message} {sql}") from error
        return
    if result.outcome["resultState"] == "complete":
        expected = everycall.query(sql.replace("@", "calls.duration_ns"), source=_source())
        assert _counted(result) == _counted(expected), sql


def _counted(result):
    return Counter(tuple(row.values()) for row in result.rows)
