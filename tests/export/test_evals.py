import json
import random

import pytest
from stores import NOON, dictionary, fact, flip_a_bit, run_id

from everycall.evidence import facts
from everycall.export.evals import Examples
from everycall.sql import Session


def export(project, *options, exit_code=0, **more):
    done = project.cli("export", "evals", *options, **more)
    assert done.returncode == exit_code, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_run_comes_once_with_its_versions_and_feedback(desk):
    [example] = export(desk, "SELECT run_id FROM feedback")
    [(run, revision)] = desk.sql("SELECT run_id, revision_id FROM runs WHERE tenant = 'acme'")
    assert (example["kind"], example["ids"]["run_id"], example["ids"]["conversation_id"]) == ("run", run, "c-acme")
    assert example["input"] == {"tenant": "acme", "question": "Where is order 41?", "password": None}
    assert (example["output"], example["unavailable"], example["sampling_ratio"]) == ("In Tromsø.", {}, 1)
    versions = [example["versions"][name] for name in ("revision_id", "model", "prompt_version", "corpus_version")]
    assert versions == [revision, ["gpt-4o-mini"], ["p7"], ["faq-v3"]]
    assert [(each["name"], each["rating"]) for each in example["feedback"]] == [("user", -1), ("judge", 0.5)]
    assert "Ingrid" not in desk.last.stdout
    [example] = export(desk, "SELECT run_id FROM feedback", "--comments")
    assert [each["comment"] for each in example["feedback"]] == ["Too slow, said Ingrid", None]


def test_the_query_decides_between_runs_calls_and_requests(desk):
    [call] = export(desk, "SELECT * FROM retained_calls WHERE fqn = 'app.quantity' AND args_state = 'available'")
    assert (call["kind"], call["function"], call["input"]) == ("call", "app.quantity", {"text": "lots"})
    assert (call["status"], call["output"], call["error"]["type"]) == ("failed", None, "ValueError")
    last = "SELECT model_request_id FROM model_requests WHERE response['choices'][0]['message']['content'] = :said"
    [request] = export(desk, last, "--param", "said=Hello.")
    assert (request["kind"], request["function"]) == ("model_request", "app.converse")
    assert request["input"]["messages"][-1]["content"] == "Hello there"
    [run] = export(desk, "SELECT execution_id FROM errors WHERE error_type = 'ValueError'")
    assert (run["input"], run["error"]["type"]) == ({"amount": "lots"}, "ValueError")


def test_a_value_that_is_redacted_in_part_is_named(desk):
    [example] = export(desk, "SELECT run_id FROM runs WHERE tenant = 'globex'")
    assert example["unavailable"] == {"input": "redacted"}
    assert "1 redacted" in desk.last.stderr


def test_a_saved_query_reads_like_a_typed_one(desk):
    saved = "\ufeffWITH chosen AS (SELECT * FROM runs)\r\nSELECT run_id FROM chosen WHERE tenant <> ';'; -- all\r\n"
    assert [each["tenant"] for each in export(desk, "-", input=saved)] == ["acme", "globex", "initech"]


def test_a_random_sample_is_drawn_once(project, store):
    store.write(*(fact(facts.Run, run_id=run_id(n), **store.value("input", n)) for n in range(200)))
    examples = export(project, "SELECT run_id FROM runs ORDER BY random() LIMIT 20")
    assert len({each["input"] for each in examples}) == len(examples) == 20
    assert all(each["ids"]["run_id"] == run_id(each["input"]) for each in examples)


def test_whatever_is_missing_makes_the_export_incomplete(project, store):
    store.write(
        *dictionary("job"),
        fact(facts.Run, input_state="expired", **store.value("output", random.Random(0).randbytes(5000).hex())),
    )
    [example] = export(project, "SELECT run_id FROM runs", exit_code=1)
    assert (example["input"], example["unavailable"]) == ({"$unavailable": "expired"}, {"input": "expired"})
    assert export(project, "SELECT run_id FROM runs WHERE input['a'] = 1", exit_code=1) == []
    assert export(project, f"SELECT '{run_id(5)}' AS run_id", exit_code=1) == []
    assert "1 run that the store does not hold" in project.last.stderr
    [pack] = project.store.rglob("*.pack")
    flip_a_bit(pack)
    [example] = export(project, "SELECT run_id FROM runs", exit_code=1)
    assert example["unavailable"] == {"input": "expired", "output": "corrupt"}


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT fqn FROM calling_contexts", "Select model_request_id or call_id or run_id"),
        ("SELECT run_id FROM run", "runs"),
        ("SELECT run_id\nFROM runs WHERE ) OR (1", "line 2"),
        ("DELETE FROM runs", "SELECT"),
        ("", "empty"),
    ],
)
def test_a_bad_query_gets_a_message(desk, sql, said):
    assert export(desk, sql, exit_code=2) == []
    assert said in desk.last.stderr


def test_slices_keep_the_order_and_draw_a_sample_once(project, store, monkeypatch):
    store.write(*(fact(facts.Run, run_id=run_id(n), started_at=NOON - n // 2 * 1000) for n in range(40)))
    monkeypatch.setattr("everycall.export.selection.SLICE_CHARACTERS", 7 * 33)
    sample = "(SELECT run_id FROM runs ORDER BY random() LIMIT 30) UNION ALL SELECT 'no,such'"
    with Session(project.store) as session:
        examples = Examples(session, sample, {}, comments=False)
        lines = [json.loads(line) for piece in examples.pieces() for line in piece.data.splitlines()]
    ids = [line["ids"]["run_id"] for line in lines]
    assert (len(ids), examples.absent) == (30, 1)
    assert ids == [each for n in reversed(range(20)) for each in (run_id(2 * n), run_id(2 * n + 1)) if each in ids]
