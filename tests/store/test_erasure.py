import itertools
import os
import threading
from array import array
from contextlib import contextmanager

import made_up
import pytest
from erasure_programs import EVERYTHING, PROGRAMS
from made_up import DAY, Writer, gc, plain_bytes, stored, stored_texts

from everycall.evidence import tombstones
from everycall.evidence.facts import Alias, Dump, Feedback, Run
from everycall.evidence.tape import Tape, events
from everycall.store.maintenance import erasure, exports, transactions, upkeep
from everycall.store.reading import snapshot


def erase(store, subject, wait=0):
    with snapshot.take(store) as view:
        selection = erasure.select(view, "subject", subject)
    with transactions.exclusive(str(store)) as work:
        return erasure.finish(work, erasure.begin(work, selection), wait)


def dump(writer, dump_id, owner, run_ids):
    records = array("q", [word for place in (0, 1, 0, 1) for word in (10, 3, 1, 1, 0, place << 32 | 1 << 8 | 1)])
    writer.spool.save_dump(dump_id, [tape := Tape(run_ids, records.tobytes())])
    writer.spool.append({Dump: [Dump(dump_id, owner, "rev", "tape", "manual", None, None, 1, 2, 8, [])]}, {}, [])
    return tape


def fill(store):
    with Writer(store) as writer:
        hers = writer.job("hers", "private words", subject="ada lovelace")
        writer.job("hers and shared", "both", subject="ada lovelace")
        writer.job("once hers", "private too", subject="bo", other_subjects=["ada lovelace"])
        writer.seal()
        his = writer.job("his", "both", subject="bo")
        writer.job("untagged")
        dump(writer, "her dump", hers, [hers, his])
        tape = dump(writer, "his dump", his, [hers, his])
    with Writer(store, "2") as rater:
        rater.rate(hers, -1, "private comment")
        rater.rate(his, 1)
    return hers, his, tape


def assert_erased(store):
    assert stored_texts(store) == {"his": "both", "untagged": "text"}
    assert [trace for trace in (b"private", b"ada lovelace", b"hers") if trace in plain_bytes(store)] == []


@contextmanager
def ticking(writer):
    stop = threading.Event()

    def tick():
        while not stop.wait(0.01):
            writer.spool.tick()

    thread = threading.Thread(target=tick)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_erasure_leaves_no_trace_and_spares_the_rest(store):
    _, his, tape = fill(store)
    record = erase(store, "ada lovelace")
    assert (record.runs, record.untagged_runs, tombstones.finished(str(store))) == (3, 1, [record])
    assert_erased(store)
    assert [each.run_id for each in stored(store, Feedback)] == [his]
    view = snapshot.take(store)
    assert view.dump_ids == {"his dump"}
    assert events(view.read_dump("his dump")) == [event for event in events(tape) if event.run_id == his]
    assert [(each.event_count, each.incomplete_reasons) for each in stored(store, Dump)] == [(4, ["erased"])]


def test_erasure_after_deduplication(store):
    fill(store)
    gc(store)
    erase(store, "ada lovelace")
    assert_erased(store)


def test_later_feedback_for_an_erased_run_is_not_kept(store):
    hers, his, _ = fill(store)
    erase(store, "ada lovelace")
    with Writer(store, "3") as rater:
        rater.rate(hers, 0, "private afterthought")
        rater.rate(his, 0)
    upkeep.upkeep(rater.settings)
    assert [each.run_id for each in stored(store, Feedback)] == [his, his]
    assert_erased(store)


def test_a_live_writer_lets_go_of_an_erased_run_that_is_still_open(store, pass_time):
    with Writer(store) as writer:
        hers = writer.job("hers", "private start", "running", subject="ada lovelace")
        writer.job("hers and shared", "both", subject="ada lovelace")
        with ticking(writer):
            assert erase(store, "ada lovelace", wait=60).runs == 2
        assert b"private" not in plain_bytes(store)
        writer.job("hers", "private end", subject="ada lovelace")
        dump(writer, "later", writer.job("his", "both"), [hers, writer.id("his")])
        writer.job("untagged")
        pass_time(DAY)
        assert writer.spool.tick()
        upkeep.upkeep(writer.settings)
        assert_erased(store)


def test_a_stuck_writer_delays_the_end_but_not_the_denial(store, pass_time):
    fill(store)
    with Writer(store, "3") as stuck:
        stuck.job("hers as well", "private", subject="ada lovelace")
        late = made_up.run(stuck.id("hers but unwritten"), subject="ada lovelace")
        assert erase(store, "ada lovelace") is None
        assert list(stored_texts(store)) == ["his", "untagged"]
        stuck.spool.append({Run: [late]}, {}, [])
        for _ in range(3):
            stuck.spool.tick()
            pass_time(DAY)
            upkeep.upkeep(stuck.settings)
        assert [record.runs for record in tombstones.finished(str(store))] == [5]
        assert_erased(store)


def test_erasure_resumes_after_a_crash_at_any_step(tmp_path, monkeypatch):
    class Crash(BaseException):
        pass

    def rename(*paths, real=os.rename):
        if next(countdown) <= 0:
            raise Crash
        real(*paths)

    for steps in itertools.count(1):
        fill(store := tmp_path / str(steps))
        countdown = itertools.count(steps, -1)
        with monkeypatch.context() as patch:
            patch.setattr(os, "rename", rename)
            try:
                erase(store, "ada lovelace")
                break
            except Crash:
                pass
        assert stored_texts(store) == {"his": "both", "untagged": "text"}
        gc(store)
        assert_erased(store)
        assert len(tombstones.finished(str(store))) == 1
    assert steps > 10


def test_the_command_says_what_it_will_do_and_what_it_cannot_reach(project):
    hers, his, _ = fill(project.store)
    exports.log(project.store, "evals", "cases.jsonl", [hers, his])
    exports.log(project.store, "evals", "other.jsonl", [his])
    plan = project.cli("erase", "--subject", "ada lovelace", input="")
    assert plan.returncode == 1
    assert all(part in plan.stdout for part in ("3 runs", "1 run with no subject tag", "cases.jsonl", "--yes"))
    assert "other.jsonl" not in plan.stdout
    assert len(stored(project.store, Run)) == 5
    assert project.cli("erase", "--subject", "ada lovelace", "--yes").returncode == 0
    assert_erased(project.store)
    assert project.cli("verify").returncode == 0


def test_erasure_by_condition_reaches_the_index(project):
    with Writer(project.store) as writer:
        for number in range(30):
            writer.job(str(number), feature="import" if number < 3 else "chat")
            writer.seal()
    assert project.sql("SELECT count(*) FROM runs") == [(30,)]
    parts = set(project.store.glob("index/*"))
    for bad in ("featur = 'x'", " ", "false) OR (true"):
        refused = project.cli("erase", "--where", bad, "--yes")
        assert refused.returncode == 2
        assert "Traceback" not in refused.stderr
    assert project.cli("erase", "--where", "feature = 'import' -- a comment", "--yes").returncode == 0
    assert parts
    assert parts.isdisjoint(project.store.glob("index/*"))
    assert project.sql("SELECT feature, count(*) FROM runs GROUP BY 1") == [("chat", 27)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_related_runs_lose_their_copies_and_keep_the_rest(project, name):
    project.write(PROGRAMS[name])
    project.cli("run", "app.py")
    assert b"PRIVATE" in plain_bytes(project.store)
    assert project.cli("erase", "--subject", "ada", "--yes").returncode == 0
    assert "related run" in project.last.stdout
    assert b"PRIVATE" not in plain_bytes(project.store)
    left = str([project.query(sql).rows for sql in EVERYTHING])
    assert ("'ORDINARY'" in left, "Dear ORDINARY too" in left) == (True, True)
    assert project.cli("verify").returncode == 0


def test_a_live_parent_lets_go_of_its_copy_and_does_not_write_it_again(project):
    project.write("""
        import everycall

        @everycall.entrypoint
        def job():
            everycall.tag(subject="ada")
            raise ValueError("PRIV" + "ATE")

        def attempt():
            job()

        try:
            attempt()
        except ValueError:
            everycall.flush()
            print(flush=True)
            input()
            raise
    """)
    process = project.spawn("run", "app.py")
    process.stdout.readline()
    assert project.cli("erase", "--subject", "ada", "--yes").returncode == 0
    assert b"PRIVATE" not in plain_bytes(project.store)
    process.communicate("\n")
    assert project.sql("SELECT status, error_type FROM runs") == [("failed", "ValueError")]
    assert b"PRIVATE" not in plain_bytes(project.store)


def test_a_run_of_many_subjects_holds_few_in_memory_and_answers_to_all(project):
    done = project.record("""
        import tracemalloc, everycall

        tracemalloc.start()
        for n in range(150_000):
            everycall.tag(subject=f"user-{n:040}")
        everycall.flush()
        print(tracemalloc.get_traced_memory()[0] >> 20)
    """)
    assert int(done.stdout) < 8
    assert project.cli("gc").returncode == 0
    with snapshot.take(project.store) as view:
        found = [len(erasure.select(view, "subject", f"user-{n:040}").run_ids) for n in (0, 64, 99_999, 150_000)]
        assert (found, erasure.select(view, "tenant", f"user-{99:040}").run_ids) == ([1, 1, 1, 0], set())
    assert "Erased 1 run " in project.cli("erase", "--subject", f"user-{70_000:040}", "--yes").stdout
    assert b"user-" not in plain_bytes(project.store)


def test_a_run_that_lost_names_answers_to_any(store):
    with Writer(store) as writer:
        writer.spool.append({Alias: [Alias(writer.job("long", subject="bo"), 1, "subject", None)]}, {}, [])
    assert erase(store, "ada").runs == 1


def test_a_run_that_failed_alike_by_itself_keeps_its_error(record):
    app = record("""
        import everycall

        def connect():
            raise OSError("the database is down")

        @everycall.entrypoint
        def job(subject):
            everycall.tag(subject=subject)
            try:
                connect()
            except OSError as error:
                raise RuntimeError("no answer") from error

        for subject in ("ada", "bo"):
            try:
                job(subject)
            except RuntimeError:
                pass
    """)
    assert app.cli("erase", "--subject", "ada", "--yes").returncode == 0
    messages = app.sql("SELECT value['message'] FROM errors JOIN runs USING (run_id) WHERE subject = 'bo'")
    assert sorted(messages) == [("no answer",), ("the database is down",)]


def test_a_text_that_many_people_share_is_no_copy(record):
    app = record("""
        import everycall

        @everycall.entrypoint
        def job(subject):
            everycall.tag(subject=subject)
            return {"status": "delivered", "letter": f"Dear {subject.upper()}"}

        @everycall.capture
        def handle(number):
            return job(["ada", "bob", "cyd", "dee"][number])

        for number in range(4):
            handle(number)
    """)
    assert app.cli("erase", "--subject", "ada", "--yes").returncode == 0
    states = app.sql("SELECT return_state FROM retained_calls WHERE fqn = 'app.handle' ORDER BY started_at")
    assert states == [("redacted",), *[("available",)] * 3]
    assert b"Dear ADA" not in plain_bytes(app.store)


def test_a_run_that_is_found_late_has_its_copies_removed_too(store, pass_time):
    with Writer(store) as writer:
        parent = writer.job("parent", "PRIVATE")
        with snapshot.take(store) as view:
            selection = erasure.select(view, "subject", "ada")
        cid, nodes = writer.value("PRIVATE")
        late = made_up.run(writer.id("late"), subject="ada", input_state="available", input_cid=cid)
        late.parent_run_id = parent
        writer.spool.append({Run: [late]}, {}, nodes)
        with transactions.exclusive(str(store)) as work:
            erasure.begin(work, selection)
        for _ in range(6):
            pass_time(DAY // 24)
            writer.spool.tick()
            upkeep.upkeep(writer.settings)
    assert (tombstones.pending(str(store)), stored_texts(store)) == ([], {"parent": "redacted"})
    assert b"PRIVATE" not in plain_bytes(store)
