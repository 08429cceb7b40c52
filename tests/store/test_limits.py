"""A store remembers the limits that it was given."""

import msgspec
import pytest
from made_up import DAY, Writer, noise, settings, stored_texts

import everycall
from everycall.evidence import frames, limits
from everycall.store.maintenance import upkeep


def shown(project):
    return dict(line.split(None, 1) for line in project.cli("gc", "--show-limits").stdout.splitlines())


def test_a_program_that_gives_no_limits_leaves_them(project):
    given = "--max-store-size 50GiB --keep-content 30d --keep-structure 365d --keep-success-ratio 0.5"
    project.write("pass")
    project.cli("run", *given.split(), "--feedback-window", "36h", "--keep-content-by-tenant", "acme=7d", "app.py")
    project.cli("run", "--keep-structure", "90d", "app.py")
    project.cli("run", "app.py")
    assert project.cli("gc").returncode == 0
    assert shown(project) == {
        "max_store_size": "50.0 GiB",
        "keep_content": "30d",
        "keep_content_by_tenant": "'acme'=7d",
        "keep_structure": "90d",
        "keep_success_ratio": "0.5",
        "feedback_window": "36h",
    }
    project.cli("gc", "--keep-content", "forever", "--keep-content-by-tenant", "", "--keep-success-ratio", "1")
    project.cli("run", "--max-store-size", "2GiB", "--keep-structure", "forever", "--feedback-window", "3d", "app.py")
    assert limits.read(str(project.store)) == limits.DEFAULTS


def test_the_limit_that_was_given_last_holds_for_every_process(store, pass_time):
    with Writer(store, max_store_size="100KiB") as old:
        with Writer(store, "2", max_store_size="50MiB", keep_content="10d") as new:
            new.job("large", noise(400_000))
        old.job("small")
        old.seal()
        upkeep.upkeep(old.settings)
    assert "expired" not in stored_texts(store).values()
    pass_time(11 * DAY)
    upkeep.upkeep(settings(store))
    assert set(stored_texts(store).values()) == {"expired"}


def test_the_budget_in_a_schedule_of_the_first_version_is_taken_over(store):
    with Writer(store) as writer:
        writer.job("a")
    first = msgspec.defstruct("Schedule", ["measured_at", "sealed_bytes", "max_store_size"], array_like=True)
    (store / "schedule").write_bytes(frames.encode_document(first(1, 2, 50 << 30), copies=1))
    upkeep.upkeep(writer.settings)
    (store / "schedule").unlink()
    assert limits.read(str(store)).max_store_size == 50 << 30


@pytest.mark.parametrize("command", ["feedback", "gc"])
def test_a_command_takes_no_limits_to_another_projects_store(project, store, command):
    project.call("everycall", "run", "--store", str(store), "python", "-c", "pass")
    [(run_id,)] = [row.values() for row in everycall.query("SELECT run_id FROM runs", source=store).rows]
    project.set(keep_structure="1ms")
    arguments = [run_id, "1"] if command == "feedback" else []
    assert project.cli(command, *arguments, "--from", str(store)).returncode == 0, project.last.stderr
    assert limits.read(str(store)) == limits.DEFAULTS


def test_damaged_limits_are_reported_and_recording_goes_on(project):
    project.record("pass")
    (project.store / "limits").write_bytes(b"\0" * 100)
    assert "is damaged" in project.record("pass").stderr
    assert project.cli("gc").returncode != 0
    assert project.cli("gc", "--max-store-size", "1GiB").returncode == 0
    assert project.sql("SELECT count(*) FROM runs") == [(2,)]
