"""The store beside reloaders, other users and Docker."""

import os
import sys
import tempfile
import time
from pathlib import Path

import pytest

from everycall import errors
from everycall.spool import docker

NOBODY, THIRD = 65534, 4321
JOBS = "SELECT count(*) FROM runs WHERE kind = 'entrypoint'"
CALLS = "SELECT sum(calls_started) FROM calling_contexts WHERE fqn = 'app.app'"
WSGI = """
    with open("/dev/stdout", "a") as log:
        log.write("loaded\\n")

    def app(environ, start_response):
        start_response("200 OK", [("Content-Length", "0")])
        return [b""]

    if __name__ == "__main__":
        import sys, wsgiref.simple_server
        wsgiref.simple_server.make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
"""


@pytest.mark.parametrize(
    "command",
    [
        "granian --interface wsgi --reload --port {port} app:app",
        "uvicorn --interface wsgi --reload --reload-include *.journal --port {port} app:app",
        "watchmedo auto-restart --recursive -- python app.py {port}",
    ],
)
def test_a_reloader_restarts_for_an_edit_and_not_for_the_store(project, serve, tmp_path_factory, command):
    starts = tmp_path_factory.mktemp("outside") / "starts"
    source = WSGI.replace("/dev/stdout", str(starts))
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    project.record("pass")
    project.write(source)
    server = serve(f"everycall run {command}")
    server.log = server.log.rename(starts.with_name("log"))
    for count in range(1, 4):
        assert server.ask("/")[0] == 200
        project.wait_for(CALLS, [(count,)])
        if count == 1:
            loaded = starts.read_text()
    assert starts.read_text() == loaded
    project.write(source + "\n")
    deadline = time.monotonic() + 60
    while starts.read_text() == loaded:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_program_that_the_store_restarted_says_what_to_add(project):
    project.env["WATCHFILES_CHANGES"] = f'[["added", "{project.store}/live/a.0.journal"]]'
    project.write("print('ran')")
    done = project.cli("run", "app.py")
    assert (done.stdout, f"--ignore-paths {project.store}" in done.stderr) == ("ran\n", True)
    assert not project.store.exists()


@pytest.mark.parametrize(
    ("options", "records"),
    [("--reload-ignore-dirs logs", False), ("--reload-ignore-dirs=.everycall", True), ("--reload-paths src", True)],
)
def test_under_a_plain_granian_it_records_if_that_is_harmless(project, serve, tmp_path_factory, options, records):
    log = tmp_path_factory.mktemp("outside") / "log"
    start = f"\n    import os, everycall; os.dup2(os.open('{log}', os.O_WRONLY | os.O_CREAT), 2); everycall.start()"
    (project.root / "src").mkdir()
    project.write(start + WSGI.replace("/dev/stdout", os.devnull))
    server = serve(f"granian --interface wsgi --no-log --reload {options} --port {{port}} app:app")
    assert server.ask("/")[0] == 200
    if records:
        project.wait_for(CALLS, [(1,)])
    assert (project.store.exists(), "not recording" in log.read_text()) == (records, not records)


@pytest.fixture
def shared(project):
    """The project in a folder that other users can enter."""
    if os.geteuid() != 0 or sys.platform != "linux":
        pytest.skip("needs root on Linux")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        project.root, project.store = Path(folder), Path(folder, ".everycall")
        project.write("", "pyproject.toml")
        project.write(
            """
            import importlib, pkgutil, everycall.recorder

            # Python may be installed where only root can read it.
            for module in pkgutil.walk_packages(everycall.recorder.__path__, "everycall.recorder."):
                importlib.import_module(module.name)
            import everycall.store.maintenance.upkeep

            @everycall.entrypoint
            def job(n):
                return n
            """,
            "jobs.py",
        )
        yield project


def owners(store):
    return {path.lstat().st_uid for path in (store, *store.rglob("*"))}


@pytest.mark.parametrize("folder_owner", [0, NOBODY, THIRD])
def test_a_worker_that_drops_root_records_into_the_store_that_root_made(shared, folder_owner):
    os.chown(shared.root, folder_owner, folder_owner)
    for _ in range(2):
        done = shared.record(f"""
            import os, everycall, jobs

            jobs.job(0)
            everycall.flush()
            if os.fork():
                os.wait()
                jobs.job(1)
            else:
                os.setgid({NOBODY})
                os.setuid({NOBODY})
                jobs.job(2)
        """)
        assert done.stderr == ""
    assert shared.sql(JOBS) == [(6,)]
    assert (owners(shared.store), shared.store.stat().st_mode & 0o077) == ({NOBODY}, 0)


@pytest.mark.parametrize(
    "command",
    [
        "gunicorn --bind 127.0.0.1:{port} --user nobody --workers 2 --preload app:app",
        "uwsgi --http-socket 127.0.0.1:{port} --master --master-as-root --uid nobody --die-on-term --module app:app",
    ],
)
def test_a_servers_workers_record_as_another_user(shared, serve, command):
    shared.write(
        WSGI.replace("/dev/stdout", os.devnull) + "\n    import jobs, hashlib, encodings.idna, gunicorn.workers.sync"
    )
    server = serve(f"everycall run {command}")
    assert [server.ask("/")[0] for _ in range(3)] == [200] * 3
    shared.wait_for(CALLS, [(3,)])
    server.stop()
    assert owners(shared.store) == {NOBODY}


def test_a_user_that_root_acts_for_briefly_is_not_given_the_store(shared):
    shared.record(f"""
        import os, everycall, jobs

        os.seteuid({NOBODY})
        jobs.job(0)
        everycall.flush()
        os.seteuid(0)
        jobs.job(1)
    """)
    assert (owners(shared.store), shared.sql(JOBS)) == ({0}, [(2,)])


def test_the_store_does_not_pass_from_one_workers_user_to_the_next(shared):
    shared.record(f"""
        import os, jobs

        for user in ({NOBODY}, {THIRD}):
            if not os.fork():
                os.setuid(user)
                os._exit(0)
            os.wait()
    """)
    assert owners(shared.store) == {NOBODY}


def test_a_command_that_runs_as_another_user_is_not_given_the_store(shared):
    shared.record(f"import os, subprocess; subprocess.run(['true'], preexec_fn=lambda: os.setuid({NOBODY}))")
    assert owners(shared.store) == {0}


@pytest.mark.parametrize("mode", [0o755, 0o700], ids=["open", "below a folder of root's"])
def test_all_that_root_leaves_in_a_users_store_is_that_users(shared, mode):
    shared.root.chmod(mode)
    shared.store.mkdir()
    os.chown(shared.store, NOBODY, NOBODY)
    shared.record("import jobs\nfor n in range(30_000): jobs.job(n)")
    [(run_id,)] = shared.sql("SELECT run_id FROM runs WHERE kind = 'main'")
    assert list(shared.store.glob("index/*/manifest"))
    assert owners(shared.store) == {NOBODY}
    for command in (f"feedback {run_id} 1", "gc --keep-content 9d", "erase --subject ada --yes"):
        assert shared.cli(*command.split()).returncode == 0, shared.last.stderr
        assert owners(shared.store) == {NOBODY}


def test_root_mends_what_it_left_and_follows_no_link_of_the_users(shared):
    shared.record("pass")
    (private := shared.root / "private").mkdir(0o700)
    (secret := private / "secret").write_text("ecal")
    (shared.store / "packs/linked").hardlink_to(secret)
    (shared.store / "trash").rmdir()
    (shared.store / "trash").symlink_to(private)
    os.chown(shared.store, NOBODY, NOBODY)
    assert shared.cli("gc").returncode != 0
    assert (secret.read_text(), owners(private)) == ("ecal", {0})
    for link in ("trash", "packs/linked"):
        (shared.store / link).unlink()
    assert shared.cli("gc").returncode == 0
    assert owners(shared.store) == {NOBODY}


def test_a_dockerfile_that_would_copy_the_store_is_named_once(project):
    project.write("FROM python\nCOPY . /app", "Dockerfile")
    assert "Add this line to '.dockerignore': .everycall\n" in project.record("pass").stderr
    assert project.record("pass").stderr == ""


@pytest.mark.parametrize(
    ("instruction", "ignored", "warns"),
    [
        ("copy --chown=app ./ ./", "", True),
        ('ADD ["./", "/app"]', "*.pyc", True),
        ("COPY a.py \\\n  # note\n * /app/", "", True),
        ("COPY . .", "# .everycall", True),
        ("COPY . .", "*\n!.everycall", True),
        ("COPY . .", ".everycall/*.tmp", True),
        ("COPY . .", ".everycall/", False),
        ("COPY . .", "/.everycall/**", False),
        ("COPY . .", "**/.*", False),
        ("COPY . .", "*\n!src", False),
        ("COPY --exclude=.everycall . .", "", False),
        ("COPY --from=build . .", "", False),
        ("COPY src *.py .", "", False),
        ("# COPY . .", "", False),
    ],
)
def test_which_dockerfiles_would_copy_the_store(project, monkeypatch, capfd, instruction, ignored, warns):
    monkeypatch.setattr(errors, "warned", set())
    project.write(instruction, "prod.Dockerfile")
    project.write(ignored, ".dockerignore")
    project.store.mkdir()
    docker.warn_if_copied(str(project.root), str(project.store))
    assert ("would copy the store" in capfd.readouterr().err) == warns
