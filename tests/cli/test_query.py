"""`everycall query`: its flags, formats and exit codes."""

import csv
import io
import json
import os
import pty
import signal
import subprocess

import made_up
import pytest
from project import EVERYCALL

from everycall.evidence.facts import Call, Run
from everycall.spool.spool import Spool
from everycall.sql.older_libraries import OLD_DUCKDB

ENDLESS_ROWS = "SELECT * FROM generate_series(1, 1000000000000) AS n"


@pytest.fixture
def stored(project):
    """A store with two runs, of which the second has lost its call's arguments."""
    cid, node = made_up.node(b'{"name":"Ada"}')
    calls = [made_up.call("r1", cid), made_up.call("r2", bytes(16), number=2)]
    spool = Spool(made_up.settings(project.store), made_up.session_id("1"), "rev")
    spool.append({Run: [made_up.run("r1"), made_up.run("r2")], Call: calls}, {}, [(cid, node)])
    spool.close()
    return project


def as_json(project, *args, **options):
    done = project.cli("query", "--format", "json", *args, **options)
    answer = json.loads(done.stdout)
    return done.returncode, answer["rows"], answer["queryOutcome"]


def test_a_table_goes_to_stdout_and_its_outcome_to_stderr(stored):
    done = stored.cli(
        "query",
        "SELECT run_id, total_calls AS n, args['name'] AS name FROM runs JOIN retained_calls USING (run_id) ORDER BY 1",
    )
    assert done.stdout.splitlines() == [
        "run_id  n  name",
        "------  -  -----------------------",
        "r1      1  Ada",
        'r2      1  {"$unavailable":"lost"}',
    ]
    assert (done.returncode, done.stderr) == (1, "2 rows, incomplete. 1 of 2 value reads were unavailable: 1 lost.\n")


def test_json_keeps_every_kind_of_cell(stored):
    sql = """SELECT :text AS text, :number AS number, :plain AS plain, 'nan'::float AS nan, 1.50 AS exact,
             TIMESTAMPTZ '2030-01-01 01:00:00+01' AS at, [1, NULL] AS list"""
    params = ["--param", 'text="7"', "--param", "number=7", "--param", "plain=a=b"]
    code, [row], outcome = as_json(stored, sql, *params)
    assert list(row.values()) == ["7", 7, "a=b", "NaN", 1.5, "2030-01-01T00:00:00Z", [1, None]]
    assert (code, outcome["resultState"], outcome["snapshot"]["catalogVersion"]) == (0, "complete", "v1")


def test_jsonl_ends_with_the_outcome_even_over_budget(stored):
    done = stored.cli("query", "--format", "jsonl", "--max-rows", "1", "SELECT run_id FROM runs ORDER BY 1")
    row, last = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, row, last["queryOutcome"]["resultState"]) == (3, {"run_id": "r1"}, "budget_exhausted")


def test_csv_holds_no_formula(stored):
    sql = """SELECT '=1+1' AS "@a", ' -2' AS b, -2 AS c, 'x,"y"' AS d, NULL AS e"""
    done = stored.cli("query", "--format", "csv", sql)
    assert list(csv.reader(io.StringIO(done.stdout))) == [
        ["'@a", "b", "c", "d", "e"],
        ["'=1+1", "' -2", "-2", 'x,"y"', ""],
    ]


@pytest.mark.parametrize("format_name", ["table", "csv", "json"])
def test_text_cannot_steer_a_terminal(stored, format_name):
    ours, theirs = pty.openpty()
    sql = "SELECT chr(27) || '[2J' || chr(155) || chr(8238) AS a, repeat('x', 500) AS b"
    command = [EVERYCALL, "query", "--format", format_name, sql]
    subprocess.run(command, cwd=stored.root, env=stored.env, stdout=theirs, stderr=subprocess.DEVNULL, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(4096).decode()
    assert "[2J" in shown
    assert "".join(shown.split()).isprintable()
    assert ("x…" in shown) == (format_name == "table")


def test_sql_from_stdin_may_have_a_bom_and_crlf(stored):
    saved = "\ufeff-- runs\r\nSELECT 'é\r\n' AS text\r\nFROM runs LIMIT 1;\r\n\r\n"
    assert as_json(stored, "-", input=saved)[:2] == (0, [{"text": "é\n"}])


def test_sql_in_another_encoding_gets_a_message(stored):
    (stored.root / "query.sql").write_text("SELECT 1", encoding="utf-16")
    with open(stored.root / "query.sql") as file:
        code, _, outcome = as_json(stored, "-", stdin=file)
    assert (code, outcome["error"]["remedy"]) == (2, "Save it as UTF-8.")


def test_a_missing_store_is_exit_code_5(project):
    code, rows, outcome = as_json(project, "SELECT 1")
    assert (code, rows, outcome["error"]["code"]) == (5, [], "store_unavailable")
    assert not project.store.exists()


def test_from_takes_a_store_or_its_project(stored, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for folder in (stored.store, stored.root):
        assert as_json(stored, "--from", folder, "SELECT count(*) AS n FROM runs", cwd=elsewhere)[1] == [{"n": 2}]


def test_schema_and_explain(stored):
    listed = stored.cli("query", "--schema").stdout
    assert "calls_errored" in listed
    assert "store_files" not in listed
    [relation] = json.loads(stored.cli("query", "--schema", "--table", "runs_v1", "--format", "json").stdout)[
        "relations"
    ]
    assert {"name": "input", "type": "VALUE"}.items() <= next(
        c for c in relation["columns"] if c["name"] == "input"
    ).items()
    assert stored.cli("query", "--schema", "--table", "run").returncode == 2
    assert "Did you mean runs?" in stored.last.stderr
    assert (
        "load args['name']" in stored.cli("query", "--explain", "SELECT 1 FROM calls WHERE args['name'] = 'Ada'").stdout
    )


def test_max_wall_stops_a_query(stored):
    code, _, outcome = as_json(stored, "--max-wall", "0.3", f"SELECT sum(n) FROM ({ENDLESS_ROWS})")
    assert (code, outcome["error"]["code"]) == (3, "time_budget")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 4)])
def test_a_signal_ends_the_stream_with_an_outcome(stored, number, code):
    process = stored.spawn("query", "--format", "jsonl", ENDLESS_ROWS)
    assert json.loads(process.stdout.readline()) == {"n": 1}
    process.send_signal(number)
    *rows, last = process.stdout.read().splitlines()
    outcome = json.loads(last)["queryOutcome"]
    assert (process.wait(), outcome["resultState"], outcome["rowsStreamed"]) == (code, "cancelled", 1 + len(rows))


def test_a_reader_that_leaves_ends_the_query_quietly(stored, tmp_path_factory):
    stored.env["TMPDIR"] = str(scratch := tmp_path_factory.mktemp("scratch"))
    done = stored.call("sh", "-c", f'everycall query --format csv "{ENDLESS_ROWS}" | head -2')
    assert (done.stdout.split(), done.stderr, list(scratch.iterdir())) == (["n", "1"], "", [])


@pytest.mark.skipif(OLD_DUCKDB, reason="it imports pandas to look at a parameter")
def test_a_query_imports_no_data_frame_library(stored):
    stored.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = stored.cli("query", "SELECT started_at, args FROM retained_calls WHERE args['name'] = 'Ada'")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"numpy", "pandas", "pyarrow"}
