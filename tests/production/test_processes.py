"""Children, forks and SIGTERM."""

import signal
import sys
import time

import pytest

WORKERS = """
    import multiprocessing, time
    import everycall

    def leaf(): ...

    def work():
        time.sleep(0.2)
        leaf()

    @everycall.entrypoint
    def job(method):
        everycall.tag(tenant="acme", method=method)
        child = multiprocessing.get_context(method).Process(target=work)
        child.start()
        child.join()

    if __name__ == "__main__":
        everycall.start(service="shop")
        for method in ("fork", "spawn", "forkserver"):
            job(method)
"""
CHILDREN = """
    SELECT child.tenant, child.status, child.labels['method'] = parent.labels['method'], calls_started
    FROM runs AS child JOIN calling_contexts USING (run_id) JOIN runs AS parent ON parent.run_id = child.parent_run_id
    WHERE fqn = 'app.leaf' AND parent.entrypoint = 'app.job'
"""


@pytest.mark.parametrize("launcher", [("everycall", "run"), (sys.executable,)], ids=["run", "start"])
def test_children_of_multiprocessing_are_related_runs(project, launcher):
    project.write(WORKERS)
    assert project.call(*launcher, "app.py").stderr == ""
    assert project.sql(CHILDREN) == 3 * [("acme", "succeeded", True, 1)]
    assert project.sql("SELECT count(DISTINCT revision_id), count(DISTINCT coalesce(service, '')) FROM runs") == [
        (1, 1)
    ]
    waits = "SELECT await_ns >= 0.1e9, direct_child_ns FROM calling_contexts WHERE fqn = 'app.job'"
    assert project.sql(waits) == 3 * [(True, 0)]


@pytest.mark.parametrize("launcher", [("everycall", "run"), (sys.executable,)], ids=["run", "start"])
def test_subprocesses_are_related_runs_and_see_the_same_environment(project, launcher):
    project.write("""
        import os, subprocess, sys, everycall
        everycall.start()

        def leaf(): ...

        @everycall.entrypoint
        def job(method, **options):
            everycall.tag(tenant="acme", method=method, odd="a,b.\\0\\ud800")
            seen = subprocess.check_output([sys.executable, "app.py", "child"], text=True, **options)
            print(sorted(set(seen.split()) ^ set(os.environ)))

        if sys.argv[1:]:
            leaf()
            print(*os.environ)
        else:
            os.putenv("FROM_C", "1")
            job("inherited")
            job("given", env=dict(os.environ, GIVEN="1"), close_fds=False)
            print(subprocess.check_output(["/usr/bin/env"], env={}))
    """)
    assert project.call(*launcher, "app.py").stdout == "['FROM_C']\n['GIVEN']\nb''\n"
    assert project.sql(CHILDREN) == 2 * [("acme", "succeeded", True, 1)]
    assert project.sql("SELECT await_ns > 0 FROM calling_contexts WHERE fqn = 'app.job'") == 2 * [(True,)]


def test_a_child_that_runs_no_project_code_leaves_nothing_and_passes_its_parent_on(record, project):
    project.write("def leaf(): ...\nleaf()", "child.py")
    record("""
        import multiprocessing, subprocess, sys
        go_between = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])"
        subprocess.run(f'{sys.executable} -c "{go_between}"; true', shell=True)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(abs, range(9))
    """)
    assert project.sql("""
        SELECT runs.entrypoint, parent.entrypoint FROM runs
        LEFT JOIN runs AS parent ON parent.run_id = runs.parent_run_id ORDER BY 1
    """) == [("app.py", None), ("child.py", "app.py")]


def test_a_fork_that_skips_pythons_hooks_gets_its_own_record(record):
    project = record("""
        import ctypes, os, sys, everycall

        def leaf(): ...

        leaf()
        everycall.flush()
        if child := ctypes.PyDLL(None).fork():
            sys.exit(os.waitpid(child, 0)[1])
        with everycall.run("in the child"):
            leaf()
        everycall.flush()
        os._exit(0)
    """)
    leaves = "FROM runs JOIN calling_contexts USING (run_id) WHERE fqn = 'app.leaf'"
    assert project.sql(f"SELECT entrypoint, calls_started {leaves} ORDER BY 1") == [("app.py", 1), ("in the child", 1)]
    assert project.sql(f"SELECT count(DISTINCT process_id) {leaves}") == [(2,)]


def test_the_workers_of_a_terminated_pool_keep_their_calls(record):
    project = record("""
        import multiprocessing

        def leaf(n): ...

        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(leaf, range(100))
    """)
    assert project.sql("SELECT sum(calls_started) FROM calling_contexts WHERE fqn = 'app.leaf'") == [(100,)]


JOBS = """
    import os, signal, sys, threading, time, everycall

    @everycall.entrypoint
    def job(text): ...

    @everycall.entrypoint
    def last_job():
        print(signal.getsignal(signal.SIGTERM) == signal.SIG_DFL, flush=True)
        {waits}

    {prepares}
    for n in range(3000):
        job(str(n) * 100)
    last_job()
"""
RERAISES = "signal.signal(15, lambda *_: (print('handled', flush=True), signal.signal(15, 0), signal.raise_signal(15)))"


@pytest.mark.parametrize(
    ("prepares", "waits", "output", "exit_code", "last"),
    [
        ("", "time.sleep(600)", "True\n", -15, ("cancelled", "SIGTERM")),
        ("", "while True: pass", "True\n", -15, ("cancelled", "SIGTERM")),
        ("", "signal.pause(); print('went on', flush=True)", "True\n", -15, ("cancelled", "SIGTERM")),
        (RERAISES, "time.sleep(600)", "False\nhandled\n", -15, ("cancelled", "SIGTERM")),
        ("signal.signal(15, lambda *_: sys.exit(3))", "time.sleep(600)", "False\n", 3, ("failed", "SystemExit")),
    ],
    ids=["asleep", "busy", "paused", "restored", "own handler"],
)
def test_sigterm_keeps_finished_runs_and_the_exit_status(project, prepares, waits, output, exit_code, last):
    # A first flush comes before, as a loaded machine may need all of the two seconds for the writer's imports.
    project.write(JOBS.format(prepares=f"everycall.flush(); {prepares}", waits=waits))
    process = project.spawn("run", "app.py")
    first = process.stdout.readline()
    process.terminate()
    assert (first + process.stdout.read(), process.wait()) == (output, exit_code)
    assert project.sql("SELECT status, count(*) FROM runs WHERE entrypoint = 'app.job' GROUP BY 1") == [
        ("succeeded", 3000)
    ]
    assert project.sql("SELECT status, error_type FROM runs WHERE entrypoint != 'app.job'") == 2 * [last]


def test_sigterm_ends_a_program_that_never_releases_the_gil(project):
    project.write(JOBS.format(prepares="", waits="everycall.flush(); print(flush=True); sum(range(10**15))"))
    process = project.spawn("run", "app.py")
    assert process.stdout.readline() + process.stdout.readline() == "True\n\n"
    time.sleep(0.5)
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    assert project.sql("SELECT status FROM runs WHERE entrypoint = 'app.last_job'") == [("abandoned",)]


def test_an_ignored_sigterm_stays_ignored(record):
    project = record("""
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.raise_signal(signal.SIGTERM)
    """)
    assert project.sql("SELECT status FROM runs") == [("succeeded",)]
