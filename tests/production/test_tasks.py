"""Celery with a real broker, pytest, and a notebook with a real kernel."""

from unittest.mock import ANY

import pytest
from jupyter_client.manager import start_new_kernel
from project import FAULT
from services import need

TASKS = """
    import os, celery, everycall

    app = celery.Celery("app", broker=os.environ["BROKER"], backend=os.environ["BROKER"])

    def divide(a, b):
        return a // b

    @app.task
    def share(total, people):
        return divide(total, people)

    @app.task(bind=True, autoretry_for=(KeyError,), default_retry_delay=0)
    def flaky(self):
        return {1: "done"}[self.request.retries]

    @app.task
    def skip():
        raise celery.exceptions.Ignore()
"""
PRODUCER = """
    import everycall, app

    @everycall.entrypoint
    def produce():
        everycall.tag(tenant="acme")
        app.skip.delay()
        assert app.flaky.delay().get(90) == "done"
        assert app.share.apply_async((6, 3), headers=everycall.link_headers()).get(90) == 2
        assert app.share.delay(1, 0).get(90, propagate=False).args
        assert app.share.apply((8, 2)).get() == 4

    produce()
"""


@pytest.mark.parametrize("pool", ["prefork --max-tasks-per-child 2", "threads"])
def test_celery_tasks_are_runs(project, serve, pool):
    need("redis-server")
    broker = serve("redis-server --bind 127.0.0.1 --port {port} --appendonly no")
    broker.connect().close()
    project.env["BROKER"] = f"redis://127.0.0.1:{broker.port}"
    project.write(TASKS)
    project.write(PRODUCER, "producer.py")
    worker = serve(f"everycall run celery -A app worker -c 2 --without-mingle --without-gossip --pool {pool}")
    assert project.cli("run", "producer.py").returncode == 0, project.last.stderr + worker.log.read_text()
    assert worker.stop() == 0
    assert project.sql("""
        SELECT runs.entrypoint, runs.status, runs.error_type, runs.output, parent.entrypoint, runs.tenant
        FROM runs LEFT JOIN runs AS parent ON parent.run_id = runs.parent_run_id
        WHERE runs.kind = 'task' ORDER BY 1, 2, runs.started_at
    """) == [
        ("app.flaky", "cancelled", None, None, None, None),
        ("app.flaky", "succeeded", None, "done", None, None),
        ("app.share", "failed", "ZeroDivisionError", None, None, None),
        ("app.share", "succeeded", None, 2, "producer.produce", None),
        ("app.share", "succeeded", None, 4, "producer.produce", "acme"),
        ("app.skip", "cancelled", None, None, None, None),
    ]
    assert project.sql("""
        SELECT fqn, args FROM retained_calls JOIN runs USING (run_id)
        WHERE runs.status = 'failed' AND parent_call_id IS NOT NULL ORDER BY 1
    """) == [("app.divide", {"a": 1, "b": 0}), ("app.share", {"total": 1, "people": 0})]
    assert project.sql("SELECT DISTINCT status FROM runs WHERE kind = 'main'") == [("succeeded",)]
    assert project.sql("SELECT sum(calls_started) FROM calling_contexts WHERE fqn = 'app.divide'") == [(3,)]


def test_pytest_tests_are_runs(project):
    project.write(
        """
        import unittest, pytest

        def halve(n):
            return 2 // n

        @pytest.fixture
        def number(request):
            return request.param

        @pytest.mark.parametrize("number", [1, 0], indirect=True)
        def test_halve(number):
            halve(number)

        def test_skipped():
            pytest.skip()

        @pytest.mark.xfail
        def test_expected():
            halve(0)

        @pytest.mark.xfail(strict=True)
        def test_unexpected(): ...

        class Old(unittest.TestCase):
            def test_style(self):
                self.assertEqual(halve(1), 3)
        """,
        "test_it.py",
    )
    assert project.cli("run", "pytest", "-q", "-p", "no:cacheprovider").returncode == 1
    assert project.sql("SELECT entrypoint, status, error_type FROM runs WHERE kind = 'test' ORDER BY started_at") == [
        ("test_it.py::test_halve[1]", "succeeded", None),
        ("test_it.py::test_halve[0]", "failed", "ZeroDivisionError"),
        ("test_it.py::test_skipped", "cancelled", None),
        ("test_it.py::test_expected", "cancelled", None),
        ("test_it.py::test_unexpected", "failed", None),
        ("test_it.py::Old::test_style", "failed", "AssertionError"),
    ]
    assert project.sql("""
        SELECT fqn, args FROM retained_calls JOIN runs USING (run_id)
        WHERE entrypoint LIKE '%[0]' AND parent_call_id IS NOT NULL ORDER BY 1
    """) == [("test_it.halve", {"n": 0}), ("test_it.test_halve", {"number": 0})]
    assert project.sql(
        "SELECT kind FROM runs JOIN calling_contexts USING (run_id) WHERE fqn = 'test_it.number'"
    ) == 2 * [("test",)]


def test_a_notebook(project):
    cells = [
        "import asyncio, everycall\neverycall.start()\ndef leaf(n):\n    return 1 // n",
        "for n in (1, 2): leaf(n)",
        "leaf(0)",
        "@everycall.entrypoint\nasync def job(n):\n    await asyncio.sleep(0)\n    return leaf(n)\nawait job(1)",
        "everycall.start()\nwith everycall.run('block'):\n    leaf(3)",
        "print(everycall.query(\"SELECT entrypoint FROM runs WHERE kind = 'entrypoint' ORDER BY 1\").rows)",
    ]
    printed = []
    log = project.root / "kernel.log"
    with log.open("w") as stderr:
        environment = project.env | {"HOME": str(project.root)}
        manager, client = start_new_kernel(120, cwd=project.root, env=environment, stderr=stderr)
    try:
        replies = [
            client.execute_interactive(
                cell,
                stop_on_error=False,
                timeout=120,
                output_hook=lambda m: printed.append(m["content"].get("text", "")),
            )
            for cell in cells
        ]
    finally:
        client.stop_channels()
        manager.shutdown_wait_time = 60
        manager.shutdown_kernel()
    assert [reply["content"].get("evalue") for reply in replies] == [None, None, ANY, None, None, None]
    assert "".join(printed) == "[{'entrypoint': 'block'}, {'entrypoint': 'notebook.job'}]\n"
    assert FAULT not in log.read_text()
    assert project.sql("""
        SELECT kind, status, sum(calls_started), sum(calls_errored) FROM runs JOIN calling_contexts USING (run_id)
        WHERE fqn = 'notebook.leaf' GROUP BY 1, 2 ORDER BY 1
    """) == [("entrypoint", "succeeded", 2, 0), ("main", "succeeded", 3, 1)]
