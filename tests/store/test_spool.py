import errno
import os
import shutil
import stat
import subprocess
import zlib

import made_up
import pytest
from made_up import Writer, context, noise, rows, stored, stored_texts, texts
from services import need

from everycall.evidence import columns, frames, layout, sealed, signals
from everycall.evidence.facts import Context, Function, Revision, Run, Usage
from everycall.evidence.tape import Tape
from everycall.store.reading import snapshot

REVISION = Revision("rev", "source", "cpython", "1", 1, None, {"pytest": "9"})
FUNCTION = Function("rev", 7, "app.job", "function", "project")


def test_facts_read_the_same_from_the_journal_and_once_sealed(store):
    with Writer(store) as writer:
        writer.job("a", "one", labels={"k": "v"}, sampling_ratio=0.5)
        writer.job("b", "two", "failed")
        before = stored(store, Run)
        assert stored_texts(store) == {"a": "one", "b": "two"}
    assert stored(store, Run) == before
    assert [(run.status, run.labels) for run in before] == [("succeeded", {"k": "v"}), ("failed", None)]
    assert stored_texts(store) == {"a": "one", "b": "two"}
    assert not list((store / "live").iterdir())


def test_the_newest_open_fact_wins_until_it_is_settled(store):
    with Writer(store) as writer:
        run_id = writer.id("a")
        for calls in (1, 2):
            writer.spool.append({}, {Context: [context(run_id, 1, calls), context(run_id, 2)]}, [])
            assert [each.calls_started for each in stored(store, Context)] == [calls, 1]
            writer.seal()
        writer.spool.append({Context: [context(run_id, 1, 3)]}, {}, [])
        assert [each.calls_started for each in stored(store, Context)] == [3, 1]
    assert [each.calls_started for each in stored(store, Context)] == [3, 1]


def test_a_flush_costs_what_changed_and_age_alone_costs_nothing(store):
    with Writer(store) as writer:
        writer.spool.append({}, {Context: [context(writer.id("a"), node) for node in range(2000)]}, [])
        writer.seal()
        start = made_up.size(store)
        writer.spool.append({}, {Context: [context(writer.id("a"), 1, 2)]}, [])
        assert made_up.size(store) - start < 200
        for calls in range(50):
            writer.spool.append({}, {Context: [context(writer.id("a"), 1, calls)]}, [])
            writer.seal()
        assert made_up.size(store) < start + 20_000
        assert not list((store / "segments").iterdir())


def test_the_dictionary_is_known_to_later_processes(store):
    with Writer(store) as first:
        assert not first.spool.knows(Revision, "rev")
        first.spool.append({Revision: [REVISION], Function: [FUNCTION]}, {}, [])
        assert first.spool.knows(Function, 7)
    before = made_up.size(store)
    with Writer(store, "2") as second:
        assert [second.spool.knows(*each) for each in ((Revision, ""), (Function, 7), (Function, 8))] == [1, 1, 0]
        second.job("a")
    assert made_up.size(store) - before < 900
    assert stored(store, Function) == [FUNCTION]


def test_the_store_is_private_and_ignores_itself(store, tmp_path):
    with Writer(store) as writer:
        writer.job("a")
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in (store, *store.rglob("*")))
    subprocess.run([need("git"), "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""


def test_a_folder_with_other_files_is_not_hidden_from_git(store):
    store.mkdir()
    (store / "app.py").touch()
    with Writer(store) as writer:
        writer.job("a")
    assert not (store / ".gitignore").exists()
    assert stored_texts(store) == {"a": "text"}


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_process_is_live_while_it_holds_its_lock_whatever_its_children_do(store):
    writer = Writer(store)
    writer.job("a", status="running")
    wait, release = os.pipe()
    ready, announce = os.pipe()
    if (child := os.fork()) == 0:
        writer.spool.abandon()
        writer.spool.close()
        os.write(announce, b".")
        os.read(wait, 1)
        os._exit(0)
    try:
        os.read(ready, 1)
        assert snapshot.take(store).live_sessions == {writer.session}
        writer.spool.abandon()
        assert snapshot.take(store).live_sessions == set()
    finally:
        os.write(release, b".")
        os.waitpid(child, 0)
    made_up.gc(store)
    assert [run.status for run in stored(store, Run)] == ["running"]
    assert snapshot.take(store).tail() == {}


def test_a_full_disk_loses_only_what_it_refused(store, monkeypatch, pass_time):
    def full(descriptor, data, offset):
        os.pwrite(descriptor, data[: len(data) // 2], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    with Writer(store) as writer:
        writer.job("before")
        writer.job("ends", status="running")
        with monkeypatch.context() as patch:
            patch.setattr(layout, "write_at", full)
            for flush in (
                lambda: writer.job("ends", "refused"),
                lambda: writer.spool.append({Function: [FUNCTION]}, {Context: [context(writer.id("open"))]}, []),
            ):
                with pytest.raises(OSError, match="No space"):
                    flush()
            assert not writer.spool.tick()
            assert writer.spool.generation > 0
            assert stored_texts(store) == {"before": "text", "ends": "text"}
        pass_time(10**10)
        writer.job("after", "refused")
        assert writer.spool.tick()
        assert stored_texts(store) == {"before": "text", "after": "refused"}
        assert writer.id("open") in [each.run_id for each in stored(store, Context)]
        assert stored(store, Function) == [FUNCTION]


def test_recording_goes_on_after_the_store_is_deleted(store):
    with Writer(store) as writer:
        writer.spool.append({Revision: [REVISION], Function: [FUNCTION]}, {}, [])
        writer.job("a")
        shutil.rmtree(store)
        with pytest.raises(FileNotFoundError):
            writer.job("b")
        writer.spool.tick()
        writer.job("c")
        assert stored_texts(store) == {"c": "text"}
        assert stored(store, Function) == [FUNCTION]


def test_a_descriptor_that_the_program_took_over_is_left_alone(store, tmp_path):
    with Writer(store) as writer, open(tmp_path / "own", "wb") as own:
        writer.job("a")
        os.dup2(own.fileno(), taken := writer.spool._journal._descriptor)
        with pytest.raises(FileNotFoundError):
            writer.job("b")
        writer.spool.tick()
        writer.job("c")
    os.close(taken)
    assert (tmp_path / "own").read_bytes() == b""
    assert stored_texts(store) == {"a": "text", "c": "text"}


def test_text_and_numbers_that_msgpack_refuses_are_stored(store):
    with Writer(store) as writer:
        usage = Usage(writer.id("a"), 1, "p", "caf\udce9", 1, input_tokens=10**30)
        writer.spool.append({}, {Usage: [usage]}, [])
        writer.spool.append({Usage: [usage]}, {}, [])
    assert [(each.model, each.input_tokens) for each in stored(store, Usage)] == [("caf\\udce9", 2**63 - 1)]


def test_dumps_and_requests_for_them(store):
    with Writer(store) as writer:
        signals.send(str(store), signals.DUMP)
        assert [writer.spool.dump_requested(), writer.spool.dump_requested()] == [True, False]
        writer.spool.save_dump("d", [tape := Tape([writer.id("a")], bytes(48))])
    assert snapshot.take(store).read_dump("d") == tape
    with Writer(store, "2") as later:
        assert not later.spool.dump_requested()


def test_a_snapshot_stays_fixed_through_sealing_and_compaction(store):
    with Writer(store) as writer:
        writer.job("a", "one")
        writer.seal()
        writer.job("b", "two")
        view = snapshot.take(store)
        writer.job("c", "three")
    with Writer(store, "2") as other:
        other.job("d")
    made_up.gc(store, keep_content=0.000001)
    assert texts(view) == {"a": "one", "b": "two"}
    assert not view.damage
    assert view.generation != snapshot.take(store).generation
    view.close()
    made_up.gc(store)
    assert not list((store / "trash").iterdir())


def test_a_sealed_file_is_read_from_its_bytes_alone(store):
    writer = Writer(store)
    writer.spool.close()
    writer.session = made_up.session_id("2")
    writer.spool = type(writer.spool)(made_up.settings(store, upload_url="http://127.0.0.1"), writer.session, "rev")
    with writer:
        writer.job("done")
        writer.job("open", noise(100), "running")
        writer.seal()
        [segment] = (store / "segments").iterdir()
    data = segment.read_bytes()
    header = sealed.read_header(frames.Reader(data))
    assert (header.sessions, header.sequence, header.revisions) == ([writer.session], 0, ["rev"])
    for tag, name in ((frames.FACTS, "done"), (frames.CHECKPOINT, "open")):
        assert columns.decode(sealed.read_batches(frames.Reader(data), tag))[Run]["run_id"] == [writer.id(name)]


def test_fields_that_an_older_writer_lacked_take_their_defaults():
    import msgspec

    batch = msgspec.msgpack.encode(
        [[columns.NUMBERS[Function], 2, [["rev"], [7, 8], ["app.job"], ["function"], ["project"]]]]
    )
    assert columns.rows(columns.decode([batch]), Function) == [
        FUNCTION,
        msgspec.structs.replace(FUNCTION, function_id=8),
    ]


def test_an_absent_or_newer_store_is_refused_with_a_remedy(store):
    with pytest.raises(frames.StoreError, match=r"no store at .* Record a program first"):
        snapshot.take(store)
    with Writer(store) as writer:
        writer.job("a")
    [segment] = (store / "segments").iterdir()
    newer = b"ecal\x02\x00"
    segment.write_bytes(newer + zlib.crc32(newer).to_bytes(4, "little") + segment.read_bytes()[10:])
    for use in (lambda: rows(snapshot.take(store), Run), lambda: made_up.gc(store)):
        with pytest.raises(frames.StoreError, match=r"format 2.*Upgrade"):
            use()
    assert segment.exists()
