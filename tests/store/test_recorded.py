"""The store under real recorded programs."""

import pytest
from made_up import plain_bytes

JOBS = """
    import os, sys, everycall

    @everycall.entrypoint
    def job(subject, text):
        everycall.tag(tenant="acme", subject=subject)
"""


@pytest.mark.parametrize("redact", ["secrets", "pii"])
def test_a_subject_is_erased_under_a_running_program(project, redact):
    project.set(redact=redact)
    project.write(
        JOBS
        + """
    def wait(text):
        everycall.dump()
        everycall.flush()
        print(flush=True)
        sys.stdin.readline()

    job("ada@example.com", "only" + " hers")
    job("ada@example.com", "both")
    with everycall.run("still open"):
        everycall.tag(subject="ada@example.com")
        wait("only" + " hers")
    job("bo", "both")
    """
    )
    program = project.spawn("run", "app.py")
    program.stdout.readline()
    done = project.cli("erase", "--subject", "ada@example.com", "--yes")
    assert (done.returncode, "Erased 3 runs" in done.stdout) == (0, True), done
    program.communicate("\n")
    assert project.sql("SELECT subject, input['text'] FROM runs WHERE kind <> 'main'") == [("bo", "both")]
    assert project.sql("SELECT count(*) FROM calling_contexts WHERE run_id NOT IN (SELECT run_id FROM runs)") == [(0,)]
    assert b"only hers" not in plain_bytes(project.store)
    assert b"ada@example.com" not in plain_bytes(project.store)
    assert project.cli("verify").returncode == 0


def test_forked_workers_hold_the_budget_with_no_command(record):
    project = record(
        JOBS
        + """
    import multiprocessing, time

    def work():
        for number in range(60):
            job("ada", os.urandom(20_000).hex())
            time.sleep(0.02)

    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    """,
        max_store_size="2MiB",
    )
    assert project.stored_bytes() <= 2 << 20
    states = project.sql("SELECT args_state FROM retained_calls WHERE fqn = 'app.job' ORDER BY started_at")
    assert (len(states), states[0], states[-1]) == (180, ("expired",), ("available",))
    assert project.cli("verify").returncode == 0
