import os
import pty
import resource
import select
import signal
import stat
import subprocess
import sys
import time

import msgspec
import pytest
from stores import fact, run_id

from everycall.evidence import facts
from everycall.export import delivery
from everycall.sql.values.expressions import LONGEST_EXPRESSION
from everycall.store.maintenance import exports

ALL = "SELECT run_id FROM runs"
ENDLESS = "SELECT run_id FROM runs, generate_series(1, 10000000000000) AS n (n) WHERE md5(run_id || n::text) = ''"


def folder(project):
    (project.root / "out").mkdir()
    (project.root / "out/set.jsonl").write_text("yesterday's")
    return project.root / "out"


def contents(path):
    return {each.name: each.read_text() for each in path.iterdir()}


def test_a_file_is_private_and_an_erasure_names_it(desk, tmp_path):
    path = tmp_path / "acme.jsonl"
    done = desk.cli("export", "evals", f"{ALL} WHERE tenant = 'acme'", "-o", path, "--from", desk.root, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "")
    assert (stat.S_IMODE(path.stat().st_mode), len(path.read_text().splitlines())) == (0o600, 1)
    assert str(path) in desk.cli("erase", "--tenant", "acme", input="").stdout
    assert str(path) not in desk.cli("erase", "--tenant", "globex", input="").stdout


def test_no_run_leaves_before_it_is_logged(project, store, monkeypatch):
    store.write(fact(facts.Run))
    monkeypatch.setattr(delivery, "HELD_BYTES", 3)
    logged = []

    def send(piece):
        logged.append(len(exports.holding(str(project.store), piece.run_ids)))

    pieces = (delivery.Piece(b"x", [run_id(n)], 2, 0) for n in range(7))
    assert delivery.deliver(pieces, send, str(project.store), "evals", "somewhere") == 14
    assert logged == [1] * 7


def test_a_write_that_fails_leaves_the_old_file(project, store):
    store.write(*(fact(facts.Run, run_id=run_id(n), **store.value("input", "x" * 100_000)) for n in range(30)))
    out = folder(project)

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = project.cli("export", "evals", ALL, "-o", "out/set.jsonl", preexec_fn=small_files)
    assert (done.returncode, contents(out)) == (5, {"set.jsonl": "yesterday's"})
    assert "set.jsonl cannot be written" in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_long_export_shows_progress_and_leaves_the_old_file_when_stopped(project, store, ending):
    store.write(fact(facts.Run))
    out = folder(project)
    ours, theirs = pty.openpty()
    process = project.spawn("export", "evals", ENDLESS, "-o", "out/set.jsonl", stderr=theirs)
    seen, deadline = b"", time.monotonic() + 60
    while b"Exporting: 0%" not in seen or len(os.listdir(out)) < 2:
        assert time.monotonic() < deadline, seen
        seen += os.read(ours, 1000) if select.select([ours], [], [], 0.1)[0] else b""
    process.send_signal(ending)
    assert (process.wait(60), contents(out)) == (130, {"set.jsonl": "yesterday's"})
    os.close(ours)
    os.close(theirs)


def test_a_link_and_a_pipe_are_written_through(desk, tmp_path):
    (tmp_path / "link").symlink_to("real")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        assert desk.cli("export", "evals", f"{ALL} WHERE tenant = 'acme'", "-o", tmp_path / name).returncode == 0
    assert os.read(reader, 1 << 16) == (tmp_path / "real").read_bytes() != b""
    os.close(reader)


def test_a_reader_that_leaves_is_not_told_that_all_went_well(desk):
    process = desk.spawn("export", "otlp", stderr=subprocess.PIPE)
    process.stdout.close()
    assert process.wait(60) == 5
    assert "only part" in process.stderr.read()


@pytest.mark.parametrize(
    ("options", "exit_code", "said"),
    [
        (("metrics", "--from", "nowhere"), 5, "store"),
        (("otlp", "-o", "no/such/folder"), 5, "cannot be written"),
        (("otlp", "-o", "."), 5, "cannot be written"),
        (("otlp", "--since", "2027"), 2, "not a time"),
        (("otlp", "--since", "1h", "--until", "2h"), 2, "Swap"),
    ],
)
def test_bad_options_get_a_message(desk, options, exit_code, said):
    done = desk.cli("export", *options)
    assert (done.returncode, done.stdout) == (exit_code, "")
    assert said in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("package", "command", "extra"),
    [("opentelemetry", ["export", "otlp", "--endpoint", "unused"], "otlp"), ("mcp", ["mcp"], "mcp")],
)
def test_a_missing_extra_names_the_install_command(desk, package, command, extra):
    without = f"import sys; sys.modules[{package!r}] = None; from everycall.cli import main; sys.exit(main())"
    done = desk.call(sys.executable, "-c", without, *command)
    assert done.returncode == 2
    assert f"pip install '.[{extra}]'" in done.stderr
    assert desk.call(sys.executable, "-c", without, "export", "otlp").returncode == 0


@pytest.mark.parametrize("kind", [["evals"], ["otlp", "--content"]])
def test_a_selection_may_be_longer_than_any_expression(project, store, kind):
    count, run = LONGEST_EXPRESSION // 32, fact(facts.Run)
    store.write(*(msgspec.structs.replace(run, run_id=run_id(n)) for n in range(count)))
    done = project.cli("export", *kind, "SELECT run_id FROM runs", "-o", "out.jsonl")
    assert (done.returncode, f" {count:,} runs to " in done.stderr) == (0, True), done.stderr
