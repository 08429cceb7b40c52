"""Erasure and retention on a server."""

import shutil
import socket
import threading
import time
from array import array
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import made_up
import pytest
import zstandard
from deployment import CLICKHOUSE, until
from erasure_programs import EVERYTHING, PROGRAMS

from everycall.evidence import frames, outbox
from everycall.evidence.facts import Dump
from everycall.evidence.tape import Tape
from everycall.hosted import access, erasure, intake
from everycall.hosted.projector import Projector
from everycall.hosted.services import Services
from everycall.hosted.tables import files
from everycall.hosted.warehouse import Warehouse
from everycall.spool.upload.messages import Chunk, EraseRequest, Upload

# It does not compress, so it can be seen as it is in ClickHouse's files.
TENANT = "Zq7xK2mVw9RtY4pLn8Bc"


def plain(team):
    """All that the project's objects hold, decompressed."""
    tags = frames.FACTS, frames.CHECKPOINT, frames.NODES, frames.DOCUMENT
    readers = map(frames.Reader, team.deployment.stored(team.project).values())
    return b"".join(zstandard.decompress(payload) for reader in readers for tag, payload in reader if tag in tags)


def files_holding(deployment, text):
    found = []
    for path in (*deployment.folder.glob("data/**/*"), *deployment.folder.glob("chdb/**/*")):
        try:
            found += [path] * (text.encode() in path.read_bytes())
        except OSError:
            continue
    return found


def test_erasure_removes_every_trace_and_nothing_brings_it_back(team, tmp_path):
    store, deployment = team.local.store, team.deployment
    with team.writer() as writer:
        gone = writer.job("gone", "words of the erased", tenant=TENANT)
        writer.job("moved", "shared words", tenant="other", other_tenants=[TENANT])
        kept = writer.job("kept", "shared words", tenant="other")
        events = array("q", [1, -1, 1, 1, 0, 0, 1, -1, 1, 1, 0, 1 << 32])
        writer.spool.save_dump("d1", [Tape([gone, kept], events.tobytes())])
        writer.spool.append({Dump: [Dump("d1", kept, "rev", "tape", "manual", None, None, 1, 2, 2, [])]}, {}, [])
    with team.writer("2") as rater:
        rater.rate(gone, -1, "comment on the erased")
    shutil.copytree(store, tmp_path / "again")
    team.send(store)
    with team.writer("3") as delayed:
        delayed.job("on-its-way", "words that came late", tenant=TENANT)
    assert CLICKHOUSE or files_holding(deployment, TENANT)

    done = team.local.cli("erase", "--tenant", TENANT, "--yes", "--from", team.url)
    assert (done.returncode, "Erased 2 runs and verified" in done.stdout) == (0, True), done.stdout + done.stderr
    assert files_holding(deployment, TENANT) == []

    def check():
        assert team.sql("SELECT run_id, input FROM runs") == [(kept, ["shared words"])]
        for relation in ("calling_contexts", "retained_calls", "tape_events"):
            assert team.sql(f"SELECT run_id FROM {relation}") == [(kept,)]
        assert team.sql("SELECT * FROM feedback") == []

    check()
    assert not any(trace.encode() in plain(team) for trace in (TENANT, gone, "the erased"))
    team.send(tmp_path / "again")
    team.send(store)
    check()
    team.rebuild()
    check()
    until(lambda: b"came late" not in plain(team) and TENANT.encode() not in plain(team))
    assert "erase" in [entry.action for entry in access.log_of(deployment.services.database, team.project.id, 100)]


def test_erasure_waits_for_a_live_process_to_stop_sharing_content(team):
    with team.writer() as writer:
        writer.job("open", "repeated words", "running", tenant="acme")
        writer.job("other", "other words", "running")
        writer.seal()
        team.send(team.local.store)
        erasing = threading.Thread(target=team.erase, args=("tenant", "acme"))
        erasing.start()
        until(lambda: team.sql("SELECT input FROM runs") == [(["other words"],)])
        number = 0
        while erasing.is_alive():
            number += 1
            writer.job(f"later{number}", "repeated words")
            writer.seal()
            team.send(team.local.store)
        assert writer.spool.generation > 0
    team.send(team.local.store)
    assert team.sql("SELECT count(*) FROM runs WHERE input[0] = 'repeated words'") == [(number,)]


def test_content_expires_and_structure_stays(new_team, project, monkeypatch):
    team = new_team(project, keep_content=3600)
    with monkeypatch.context() as past:
        now = time.time_ns
        past.setattr(time, "time_ns", lambda: now() - made_up.DAY)
        with team.writer() as writer:
            writer.job("old", "old words")
    with team.writer("2") as writer:
        writer.job("new", "new words")
    team.send(project.store)
    rows = team.query("SELECT input, retention_state FROM runs ORDER BY started_at").rows
    assert [tuple(row.values()) for row in rows] == [
        ({"$unavailable": "expired"}, "content_expired"),
        (["new words"], "full"),
    ]
    # Housekeeping comes to a project sixteen times in its retention period, and at once to one that it has not seen.
    team.deployment.server.stop()
    team.deployment.server.start()
    until(lambda: team.files(files.c.state == "gone"))
    assert (b"old words" in plain(team), b"new words" in plain(team)) == (False, True)


def test_related_runs_lose_their_copies_for_good(team):
    for name in ("while handling", "result", "child process", "inherited"):
        team.local.write(PROGRAMS[name])
        team.local.cli("run", "app.py")
    team.upload()
    assert b"PRIVATE" in plain(team)
    done = team.local.cli("erase", "--subject", "ada", "--yes", "--from", team.url)
    assert (done.returncode, "related runs" in done.stdout) == (0, True), done.stdout + done.stderr
    assert b"PRIVATE" not in plain(team)
    before = [sorted(map(str, team.query(sql).rows)) for sql in EVERYTHING]
    assert ("PRIVATE" in str(before), "'lost'" in str(before), "Dear ORDINARY too" in str(before)) == (
        False,
        False,
        True,
    )
    team.rebuild()
    assert [sorted(map(str, team.query(sql).rows)) for sql in EVERYTHING] == before


def test_a_run_of_many_subjects_answers_to_all(team):
    team.record("import everycall\nfor n in range(1000): everycall.tag(subject=f'user-{n}')")
    assert [team.erase("subject", name)["runs"] for name in ("user-1000", "user-500")] == [0, 1]
    assert b"user-" not in plain(team)


@pytest.mark.parametrize(("by", "value"), [("tenant", TENANT), ("condition", f"tenant = '{TENANT}'")])
def test_no_statement_of_an_erasure_has_the_name(tmp_path, monkeypatch, by, value):
    sent = []

    def spied(real):
        return lambda self, sql, *rest: sent.append(sql) or real(self, sql, *rest)

    for method in ("rows", "command", "export"):
        monkeypatch.setattr(Warehouse, method, spied(getattr(Warehouse, method)))
    with made_up.Writer(store := tmp_path / "store", upload_url="http://127.0.0.1") as writer:
        writer.job("gone", tenant=TENANT)
    with Services(made_up.settings(store), tmp_path / "data") as services:
        access.create_project(services.database, "shop", None)
        files_pending = {
            each.name: Path(outbox.path(str(store), each.name)).read_bytes() for each in outbox.listing(store)
        }
        chunks = [Chunk(name, sha256(data).hexdigest(), data) for name, data in files_pending.items()]
        intake.accept(services, 1, Upload(writer.session, False, chunks))
        (projector := Projector(services)).step(1, projector.identity())
        grant = access.Grant(1, "token", frozenset(access.SCOPES))
        assert erasure.begin(services, grant, EraseRequest(by, value, True)).runs == 1
        erasure.finish(services, 1)
    assert any("DELETE" in sql for sql in sent)
    assert TENANT not in str(sent)


def test_an_https_url_starts_with_a_tls_handshake_on_any_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        warehouse = Warehouse(f"https://user:dummy@127.0.0.1:{listener.getsockname()[1]}/db", tmp_path)
        pool.submit(warehouse.rows, "SELECT 1")
        with listener.accept()[0] as connection:
            first = connection.recv(2)
            listener.close()
    assert first == b"\x16\x03"
