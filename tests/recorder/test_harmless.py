"""The program behaves as it would unrecorded, whatever it does to the interpreter."""

import sys

import pytest

CALLS = "SELECT sum(calls_started) FROM calling_contexts WHERE fqn = :fqn"


def test_a_hard_exit_is_abandoned_and_a_multiprocessing_child_is_complete(record):
    run = record("""
        import multiprocessing, os, everycall

        def work(): ...

        @everycall.entrypoint
        def job():
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()
            os._exit(0)

        job()
    """)
    assert run.last.stderr == ""
    assert run.sql("""SELECT fqn, status, structure_state FROM runs JOIN calling_contexts USING (run_id)
                      WHERE fqn IN ('app.job', 'app.work') ORDER BY 1""") == [
        ("app.job", "abandoned", "incomplete"),
        ("app.work", "succeeded", "complete"),
    ]


def test_a_fork_draws_no_warning_and_the_parent_goes_on_writing(project):
    project.write("""
        import os, sys, threading, time

        def tick(): ...

        for _ in range(20):
            time.sleep(0.02)
            if (child := os.fork()) == 0:
                os._exit(0)
            os.waitpid(child, 0)
        assert threading.active_count() == 1
        tick()
        sys.stdin.read()
    """)
    with (project.root / "stderr").open("w+") as stderr:
        process = project.spawn("run", "app.py", stderr=stderr)
        project.wait_for("SELECT calls_succeeded FROM calling_contexts WHERE fqn = 'app.tick'", [(1,)])
        process.communicate()
    assert (project.root / "stderr").read_text() == ""
    assert project.sql("SELECT status FROM runs") == [("succeeded",)]


def test_ids_differ_under_a_fixed_seed_and_leave_the_sequence_alone(project):
    project.write("""
        import random, everycall

        random.seed(0)
        with everycall.run("job"):
            everycall.flush()
        print(random.random())
    """)
    plain = project.call(sys.executable, "app.py").stdout
    assert [project.cli("run", "app.py").stdout for _ in range(2)] == [plain, plain]
    assert project.sql("SELECT count(DISTINCT run_id) FROM runs") == [(4,)]


def test_finalizers_and_signal_handlers_may_call_project_code_at_any_moment(record):
    run = record("""
        import gc, signal, everycall

        calls = []

        @everycall.capture
        def noted(value):
            calls.append(value)

        class Cycle:
            def __init__(self): self.me = self
            def __del__(self): noted("finalizer")

        @everycall.entrypoint
        def job(n):
            Cycle()
            if n % 5000 == 0:
                everycall.flush()

        gc.set_threshold(20)
        signal.signal(signal.SIGALRM, lambda *_: noted("signal"))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        for n in range(20_000):
            job(n)
        signal.setitimer(signal.ITIMER_REAL, 0)
        while calls.count("finalizer") < 20_000:  # a collection may be under way on the writer's thread
            gc.collect()
        print(len(calls))
    """)
    [(counted,)] = run.sql(CALLS, fqn="app.noted")
    # CPython hides only what runs inside one of the recorder's own callbacks.
    assert 0.99 * int(run.last.stdout) <= counted <= int(run.last.stdout)
    assert run.sql("SELECT count(*) FROM retained_calls WHERE fqn = 'app.noted'") == [(counted,)]
    assert run.sql(CALLS, fqn="app.job") == [(20_000,)]
    assert run.cli("verify").returncode == 0


def test_an_exception_from_a_signal_handler_always_reaches_the_program(record):
    record("""
        import signal

        class Timeout(Exception): ...

        def handler(number, frame):
            raise Timeout

        signal.signal(signal.SIGALRM, handler)
        for attempt in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0005)
                for n in range(100_000):  # each new file name runs the recorder's Python code
                    exec(compile("pass", f"made_{attempt}_{n}.py", "exec"))
            except Timeout:
                continue
            raise SystemExit("the timeout was swallowed")
    """)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import cProfile; tool = cProfile.Profile(); tool.enable()", "tool.disable(); assert tool.getstats()"),
        (
            "import coverage; tool = coverage.Coverage(None); tool.set_option('run:core', 'sysmon'); tool.start()",
            "tool.stop(); assert tool.get_data().lines(__file__)",
        ),
        ("seen = []; sys.settrace(lambda *event: seen.append(event))", "sys.settrace(None); assert len(seen) >= 100"),
        ("leaf(); sys.monitoring.restart_events(); count = 99", "pass"),
    ],
)
def test_other_tools_keep_working_and_the_counts_stay_exact(record, before, after):
    run = record(f"import sys\ndef leaf():\n    pass\ncount = 100\n{before}\nfor _ in range(count): leaf()\n{after}\n")
    assert run.sql(CALLS, fqn="app.leaf") == [(100,)]


def test_with_every_monitoring_id_taken_the_program_runs_unrecorded(project):
    project.write("""
        import sys, everycall

        for tool in range(6):
            sys.monitoring.use_tool_id(tool, "other")
        everycall.start()
        with everycall.run("job"):
            print(everycall.current_run_id(), sys.monitoring.get_tool(4))
    """)
    done = project.call(sys.executable, "app.py")
    assert (done.returncode, done.stdout) == (0, "None other\n")
    assert "every sys.monitoring id" in done.stderr


def test_closed_generators_and_recursion_errors_leave_parents_right(project):
    project.write("""
        import everycall

        def leaf(): ...
        def numbers():
            yield 1
            yield 2

        def dive(depth):
            try:
                return dive(depth + 1)
            except RecursionError:
                return depth

        @everycall.entrypoint
        def job():
            held = numbers()
            next(held)
            held.close()
            for _ in range(100):
                next(numbers())
            print(dive(0))
            leaf()

        job()
    """)
    assert project.cli("run", "app.py").stdout == project.call(sys.executable, "app.py").stdout
    assert project.sql("SELECT path FROM calling_contexts WHERE fqn = 'app.leaf'") == [("app.job > app.leaf",)]
    assert project.sql("SELECT sum(calls_cancelled) FROM calling_contexts WHERE fqn = 'app.numbers'") == [(101,)]
    assert project.sql("SELECT DISTINCT structure_state FROM runs") == [("complete",)]


def test_monitored_cython_code_is_left_alone(project):
    pytest.importorskip("Cython")
    project.write(
        """
        # cython: profile=True, language_level=3
        # distutils: extra_compile_args=-O0
        def each(callback):
            for n in range(3):
                yield callback()
            raise ValueError
        """,
        "fast.pyx",
    )
    assert project.call(sys.executable, "-m", "Cython.Build.Cythonize", "-i", "fast.pyx").returncode == 0
    project.record("""
        import fast

        def leaf(): ...

        def job():
            try:
                list(fast.each(leaf))
            except ValueError:
                leaf()

        job()
    """)
    assert project.sql("""SELECT fqn, depth, sum(calls_started) AS started, sum(calls_succeeded) AS succeeded
                          FROM calling_contexts WHERE depth > 1 GROUP BY 1, 2 ORDER BY 1""") == [
        ("app.job", 2, 1, 1),
        ("app.leaf", 3, 4, 4),
    ]


def test_a_fault_in_the_recorder_is_one_warning_and_an_evidence_issue(project):
    project.faults_expected = True
    done = project.record("""
        import everycall
        from everycall.recorder.core.state import current_session

        current_session().capturer = "not a capturer"

        @everycall.entrypoint
        def job(n): return n

        print(job(1) + job(2))
    """)
    assert (done.stdout, done.stderr.count("\n")) == ("3\n", 1)
    assert project.sql("SELECT DISTINCT kind, reason FROM evidence_issues") == [("internal_fault", "AttributeError")]
    assert project.sql(CALLS, fqn="app.job") == [(2,)]
    assert project.sql("SELECT DISTINCT status FROM runs") == [("succeeded",)]


def test_no_frame_argument_or_exception_is_kept_alive(record):
    record("""
        import asyncio, weakref, everycall

        class Thing: ...
        class Failure(Exception): ...

        def helper(thing):
            thing = [thing]
            raise Failure(thing)

        @everycall.entrypoint
        def job(thing):
            helper(thing)

        @everycall.capture
        def drops(thing):
            alive = weakref.ref(thing)
            del thing
            assert alive() is None

        thing = Thing()
        alive = weakref.ref(thing)
        try:
            job(thing)
        except Failure:
            pass
        del thing
        assert alive() is None
        drops(Thing())
    """)


def test_a_very_low_recursion_limit_does_not_stop_the_writer(record):
    run = record("import sys\ndef leaf(): ...\nsys.setrecursionlimit(20)\nleaf()\n")
    assert run.sql(CALLS, fqn="app.leaf") == [(1,)]


def test_new_generators_may_take_the_place_of_dropped_ones_while_those_are_swept(record):
    run = record("""
        import threading, time, everycall

        @everycall.capture
        def numbers():
            yield 1
            yield 2

        def started(count):
            return [each for each in (numbers() for _ in range(count)) if next(each)]

        for _ in range(3):
            survivors = started(6000)[::7]
            sweep = threading.Thread(target=everycall.flush)
            sweep.start()
            time.sleep(0.01)
            for each in started(6000) + survivors:
                list(each)
            sweep.join()
        everycall.flush()
    """)
    assert run.sql("""SELECT sum(calls_started) AS started, sum(calls_succeeded + calls_cancelled) AS ended
                      FROM calling_contexts WHERE fqn = 'app.numbers'""") == [(36_000, 36_000)]


def test_a_closed_generators_frame_is_not_read(record):
    run = record("""
        import threading, everycall

        closed = threading.Event()
        search = threading.Thread(target=lambda: closed.wait() and everycall.retrieved(["a"]))

        def stream(prompt):
            search.start()
            yield 1
            yield 2

        pieces = stream("x" * (5 << 20))
        next(pieces)
        pieces.close()
        closed.set()
        search.join()
    """)
    assert run.sql("SELECT count(*) FROM retained_calls WHERE args_cid IS NOT NULL") == [(0,)]
    assert run.sql("SELECT calls_cancelled FROM calling_contexts WHERE fqn = 'app.stream'") == [(1,)]


def test_threads_may_fork_at_once_and_the_writer_goes_on(project):
    project.write("""
        import os, sys, threading, warnings

        warnings.simplefilter("ignore")
        def tick(): ...

        def forks():
            for _ in range(10):
                os.waitpid(os.fork() or os._exit(0), 0)

        threads = [threading.Thread(target=forks) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        tick()
        sys.stdin.read()
    """)
    project.spawn("run", "app.py")
    project.wait_for("SELECT calls_succeeded FROM calling_contexts WHERE fqn = 'app.tick'", [(1,)])
