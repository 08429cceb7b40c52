"""The same requests to each framework, under each server and test client, give the same runs."""

import json
import signal
from contextlib import suppress
from http.client import HTTPException

import pytest
from web_apps import APPS

ORDER = {"item": "tea", "password": "hunter2hunter2"}
ROUTE = "replace(replace(replace(entrypoint, '<unrouted>', '?'), '<', '{'), '>', '}')"
UVICORN = "uvicorn --port {port}"
GUNICORN = "gunicorn --bind 127.0.0.1:{port}"
UWSGI = "uwsgi --http-socket 127.0.0.1:{port} --master --processes 2 --die-on-term --module app:app"
SERVERS = [
    ("fastapi", f"{UVICORN} --loop asyncio --http h11 app:app"),
    ("fastapi", f"{UVICORN} --loop uvloop --http httptools app:app"),
    ("fastapi", f"{GUNICORN} -k uvicorn_worker.UvicornWorker --preload app:app"),
    ("starlette", f"{UVICORN} --loop asyncio --http httptools app:app"),
    ("flask", f"{GUNICORN} --workers 2 --preload app:app"),
    ("flask", f"{GUNICORN} -k gevent app:app"),
    ("flask", "flask --app app run --port {port}"),
    ("flask", UWSGI),
    ("django", f"{GUNICORN} -k gthread --threads 2 app:app"),
    ("django", f"{UVICORN} --loop uvloop --http h11 app:asgi"),
    ("django", "python app.py runserver --noreload 127.0.0.1:{port}"),
]
CLIENTS = {
    "fastapi": """
        from fastapi.testclient import TestClient
        client = TestClient(app.app, raise_server_exceptions=False)
        def get(path): client.get(path, headers=HEADERS)
        def post(path): client.post(path, json=ORDER, headers=HEADERS)
    """,
    "flask": """
        client = app.app.test_client()
        def get(path): client.get(path, headers=HEADERS).data
        def post(path): client.post(path, json=ORDER, headers=HEADERS).data
    """,
    "django": """
        from django.test import Client
        client = Client(raise_request_exception=False, headers=HEADERS)
        def get(path): client.get(path).getvalue()
        def post(path): client.post(path, ORDER, content_type="application/json")
    """,
}
PATHS = ["/items/3?colour=red+tea&token=opensesame", "/stream", "/health", "/nowhere/7", "/sub/about", "/broken"]


def check_the_record(project):
    requests = "FROM runs WHERE kind = 'request' AND entrypoint != 'GET /endless'"
    assert project.sql(f"SELECT {ROUTE}, status, http_status, error_type {requests} ORDER BY started_at") == [
        ("GET /items/{n}", "succeeded", 200, None),
        ("GET /stream", "succeeded", 200, None),
        ("GET ?", "succeeded", 404, None),
        ("GET /sub/{name}", "succeeded", 200, None),
        ("GET /broken", "failed", 200, "KeyError"),
        ("POST /orders", "failed", 500, "ValueError"),
    ]
    assert project.sql(f"""
        SELECT {ROUTE}, sum(calls_started) FROM runs JOIN calling_contexts USING (run_id)
        WHERE fqn = 'app.helper' AND kind = 'request' AND entrypoint != 'GET /endless' GROUP BY 1 ORDER BY 1
    """) == [("GET /items/{n}", 3), ("GET /stream", 3)]
    probed = "SELECT kind FROM runs JOIN calling_contexts USING (run_id) WHERE fqn = 'app.health'"
    assert [kind for (kind,) in project.sql(probed)] in (["main"], ["test"])

    rows = project.query("""SELECT fqn, retention_reasons, args, "return", error FROM retained_calls""").rows
    kept = {row["fqn"]: row for row in rows}
    for handler in ("app.item", "app.order", "app.page" if "app.page" in kept else "app.Page.get"):
        assert "root" in kept[handler]["retention_reasons"]
    assert "promotion" in kept["app.charge"]["retention_reasons"]
    assert kept["app.charge"]["args"]["order"]["item"] == "tea"
    assert kept["POST /orders"]["args"]["body"] == {"item": "tea", "password": {"$unavailable": "redacted"}}
    assert kept["POST /orders"]["error"]["message"] == "declined"
    assert kept["GET /broken"]["return"] == "so far;"
    assert kept["GET /stream"]["return"] == {"$unavailable": "not_captured"}
    assert project.sql(f"SELECT input['query']['colour'] {requests} AND entrypoint LIKE '%items%'") == [("red tea",)]
    for secret in ("hunter2", "opensesame", "from-a-header"):
        assert secret not in json.dumps(rows)
    assert project.sql("SELECT error_type FROM errors WHERE NOT handled ORDER BY 1") == [("KeyError",), ("ValueError",)]
    assert project.sql("SELECT kind, reason FROM evidence_issues WHERE kind != 'parentage'") == []


@pytest.mark.parametrize(("framework", "command"), SERVERS)
def test_servers(project, serve, framework, command):
    project.write(APPS[framework])
    server = serve(f"everycall run {command}")
    for path in PATHS:
        with suppress(HTTPException):  # the broken stream
            server.ask(path, X_Note="from-a-header")
    assert server.ask("/orders", json.dumps(ORDER), Content_Type="application/json", X_Note="from-a-header")[0] == 500
    if command == UWSGI:  # which skips the exit hooks of a busy worker, and hides that a client has left
        project.wait_for("SELECT count(ended_at) FROM runs WHERE kind = 'request'", [(6,)])
    else:
        connection = server.connect()
        connection.request("GET", "/endless")
        with connection.getresponse() as response:
            assert response.read(5) == b"chunk"
        connection.close()
        project.wait_for("SELECT status FROM runs WHERE entrypoint = 'GET /endless'", [("cancelled",)])
    assert server.stop() in (0, -signal.SIGTERM)
    check_the_record(project)
    assert project.sql("SELECT DISTINCT parent_run_id FROM runs WHERE kind = 'request'") == [(None,)]
    processes = {status for (status,) in project.sql("SELECT status FROM runs WHERE kind = 'main'")}
    assert processes <= {"succeeded", "cancelled"} or command == UWSGI


@pytest.mark.parametrize("framework", CLIENTS)
def test_test_clients(project, framework):
    project.write(APPS[framework])
    project.write(
        f"""
        import app, pytest
        HEADERS, ORDER = {{"x-note": "from-a-header"}}, {ORDER}
        {CLIENTS[framework]}
        def between(): ...

        def test_shop():
            for path in {PATHS}:
                try:
                    get(path)
                except KeyError:
                    pass
                between()
            post("/orders")
        """,
        "test_shop.py",
    )
    done = project.cli("run", "pytest", "-q", "-p", "no:cacheprovider")
    assert done.returncode == 0, done.stdout
    check_the_record(project)
    assert project.sql("""
        SELECT DISTINCT parent.kind FROM runs LEFT JOIN runs AS parent ON parent.run_id = runs.parent_run_id
        WHERE runs.kind = 'request'
    """) == [("test",)]
    assert project.sql("""
        SELECT kind, calls_started FROM runs JOIN calling_contexts USING (run_id) WHERE fqn = 'test_shop.between'
    """) == [("test", 6)]


def test_an_error_page_that_a_test_does_not_read_is_not_a_cancelled_request(record):
    run = record("import flask\nprint(flask.Flask('site').test_client().get('/nowhere').status_code)")
    assert run.sql("SELECT status, http_status FROM runs WHERE kind = 'request'") == [("succeeded", 404)]
