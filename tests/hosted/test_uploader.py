"""The uploader inside a program, whatever the server does."""

import signal
import socket
import subprocess

import made_up
import pytest
from deployment import until
from relay import Relay

from everycall import settings
from everycall.evidence import outbox

embedded = pytest.mark.parametrize("deployment", ["embedded"], indirect=True)
JOBS = """
    import os, sys, threading, time
    import everycall

    @everycall.entrypoint
    def job(text):
        return len(text)
"""
FILLING = (
    JOBS
    + """
    while everycall.flush():
        job(os.urandom(20_000).hex())
    for _ in range(50):
        job(os.urandom(20_000).hex())
"""
)


@pytest.fixture
def silent(project):
    """A server that accepts and never answers."""
    with Relay([]) as relay:
        project.set(upload_url=relay.url, token="any")
        yield relay


def pending(project):
    return [each.kind for each in outbox.listing(str(project.store))]


@embedded
def test_a_silent_server_delays_no_exit_and_the_files_go_later(team, silent):
    local = team.local
    local.write(JOBS + "    job('one')\n    input()")
    program = local.spawn("run", "app.py", stderr=subprocess.PIPE)
    until(lambda: silent.connections)
    # Well short of the 20 s for which a request waits.
    assert (program.communicate("\n", timeout=15), program.returncode) == (("", ""), 0)
    assert {"dictionary", "pack", "segment"} <= set(pending(local))
    local.set(upload_url=team.url, token=team.token)
    team.upload()
    assert (team.sql("SELECT output FROM runs WHERE kind <> 'main'"), pending(local)) == ([(3,)], [])


def test_ctrl_c_ends_the_wait_at_exit(project, silent):
    project.write(JOBS + "    job('one')")
    program = project.spawn("run", "app.py", stderr=subprocess.PIPE)
    until(lambda: silent.connections)
    program.send_signal(signal.SIGINT)
    assert "Traceback" not in program.communicate(timeout=15)[1]
    assert "segment" in pending(project)


def test_a_fork_during_a_request_finds_no_thread_of_ours(project, silent):
    project.write(
        JOBS
        + """
    job("parent")
    input()
    if not (child := os.fork()):
        job("child")
        sys.exit()
    os.waitpid(child, 0)
    print([thread.name for thread in threading.enumerate()])
    """
    )
    program = project.spawn("run", "app.py", stderr=subprocess.PIPE)
    until(lambda: silent.connections)
    assert program.communicate("\n", timeout=19) == ("['MainThread']\n", "")
    assert len({each.session for each in outbox.listing(str(project.store))}) == 2
    assert project.sql("SELECT sum(threads_total - 1), sum(llm_calls) FROM runs") == [(0, 0)]


@embedded
def test_sigterm_and_a_read_only_folder_lose_nothing(team, tmp_path_factory):
    local = team.local
    local.set(store=local.root / "pyproject.toml" / "store")
    local.env["TMPDIR"] = str(temporary := tmp_path_factory.mktemp("temporary"))
    local.write(JOBS + "    job('one')\n    everycall.flush()\n    job('four')\n    print(flush=True)\n    input()")
    program = local.spawn("run", "app.py")
    program.stdout.readline()
    program.terminate()
    assert program.wait() == -signal.SIGTERM
    [store] = temporary.glob("everycall-*")
    assert store.stat().st_mode & 0o777 == 0o700
    until(lambda: team.sql("SELECT output FROM runs WHERE kind <> 'main' ORDER BY started_at") == [(3,), (4,)])


@embedded
def test_upkeep_gives_up_nothing_that_is_pending(team):
    with team.writer() as writer:
        for number in range(40):
            writer.job(f"r{number}", made_up.noise(20_000, number))
            writer.seal()
    made_up.gc(team.local.store, max_store_size="100KiB")
    assert team.local.sql("SELECT count(*) < 20 FROM runs WHERE retention_state = 'full'") == [(True,)]
    team.send(team.local.store)
    assert team.sql("SELECT count(DISTINCT input), count(*) FROM runs") == [(40, 40)]


@pytest.mark.parametrize(
    ("on_full", "exit_code", "words"),
    [("continue", 0, "on_full is continue"), ("fail", 1, "UploadBacklogError"), ("abort", 75, "on_full is abort")],
)
def test_on_full(project, on_full, exit_code, words):
    with Relay([]) as closed:
        project.set(upload_url=closed.url, token="any", on_full=on_full, max_store_size="400KiB")
    assert words in project.record(FILLING, exit_code).stderr
    assert 300 << 10 < outbox.size(str(project.store)) < 450 << 10
    assert project.sql("SELECT reason FROM evidence_issues WHERE source = 'uploader'") == [(f"budget_full_{on_full}",)]
    if on_full == "continue":
        assert project.sql("SELECT count >= 50 FROM evidence_issues WHERE reason = 'runs_dropped'") == [(True,)]
        assert project.sql("SELECT status FROM runs WHERE kind = 'main'") == [("succeeded",)]


def test_a_wrong_token_is_not_printed():
    with pytest.raises(settings.SettingsError) as error:
        settings.load(token="secret\nwords")
    assert "secret" not in str(error.value)


@embedded
def test_a_refused_upload_says_why_and_stays_pending(team):
    with team.writer() as writer:
        writer.job("large", made_up.noise(30 << 20))
    team.local.set(token=team.deployment.token(team.project, "content"))
    done = team.local.cli("upload")
    assert (done.returncode, "lacks the scope ingest" in done.stderr) == (2, True), done.stderr
    assert pending(team.local) == ["pack", "segment"]


@embedded
def test_a_program_under_gevent_uploads_while_it_runs(team):
    patch = "\n    from gevent import monkey\n    monkey.patch_all()"
    team.local.write(patch + JOBS + "    job('one')\n    input()")
    program = team.local.spawn("run", "app.py", stderr=subprocess.PIPE)
    until(lambda: team.sql("SELECT output FROM runs WHERE kind <> 'main'") == [(3,)])
    assert (program.communicate("\n", timeout=15), program.returncode) == (("", ""), 0)


@embedded
def test_uploads_pass_by_the_programs_patched_sockets_and_import_nothing(team):
    team.local.set(upload_url=team.url, token=team.token)
    done = team.local.record(
        JOBS
        + """
    import http.client, socket
    from unittest import mock

    modules = set(sys.modules)
    with (
        mock.patch.object(socket.socket, "connect") as connect,
        mock.patch.object(http.client.HTTPConnection, "putrequest") as request,
        mock.patch("socket.getaddrinfo") as look_up,
    ):
        job("one")
        everycall.flush()
        while os.listdir(".everycall/outbox"):
            time.sleep(0.05)
    print(connect.called, request.called, look_up.called, set(sys.modules) - modules)
    """
    )
    assert done.stdout == "False False False set()\n"
    until(lambda: team.sql("SELECT output FROM runs WHERE kind <> 'main'") == [(3,)])


@pytest.mark.parametrize(
    ("url", "line"),
    [
        ("http://server.invalid", "POST http://server.invalid/v1/uploads"),
        ("https://server.invalid", "CONNECT server.invalid:443"),
    ],
)
def test_uploads_go_through_the_environments_proxy(project, url, line):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://ada:p%40ss@127.0.0.1:{proxy.getsockname()[1]}"
        project.env |= {"http_proxy": address, "https_proxy": address}
        project.set(upload_url=url, token="any")
        project.write(JOBS + "    job('one')")
        project.spawn("run", "app.py")
        proxy.settimeout(30)
        with proxy.accept()[0] as connection:
            head = connection.recv(4096).decode(errors="replace")
    assert head.startswith(line)
    assert "Proxy-Authorization: Basic YWRhOnBAc3M=" in head


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_uploaders_thread_runs_no_finalizer(project, scheme):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        project.set(upload_url=f"{scheme}://localhost:{closed.getsockname()[1]}", token="any")
        done = project.record(
            JOBS
            + """
    import gc
    threads = set()
    gc.set_threshold(1)
    gc.callbacks.append(lambda *_: threads.add(threading.get_ident()))
    for _ in range(1500):
        job("one"), [[]], time.sleep(0.001)
    print(threads == {threading.get_ident()})
    """
        )
    assert done.stdout == "True\n"
