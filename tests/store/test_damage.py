import random
import shutil

import made_up
import pytest
from made_up import Writer, noise, stored, stored_texts, texts

from everycall.evidence import columns
from everycall.evidence.facts import Function, Issue, Run
from everycall.evidence.tape import Tape
from everycall.store.reading import snapshot
from everycall.store.reading.verification import verify


def fill(store):
    """A store with every kind of file, and a process that died."""
    with Writer(store) as writer:
        writer.spool.append({Function: [Function("rev", 7, "app.job", "function", "project")]}, {}, [])
        writer.spool.save_dump("d", [Tape([writer.id("a")], bytes(48))])
        writer.job("a", "one")
        writer.seal()
        writer.job("b", "two")
    made_up.gc(store)
    dead = Writer(store, "2")
    dead.job("c", "three")
    dead.seal()
    dead.job("d", "four", "running")
    dead.job("e", "five")
    dead.job("f", "six")
    dead.spool.abandon()


def everything(store):
    with snapshot.take(store) as view:
        parts = [*(segment.read() for segment in view.segments), view.tail()]
        facts = [row for part in parts for rows in columns.as_facts(part).values() for row in rows]
        return facts, texts(view), view.read_dump("d"), bool(view.damage), verify(view)


@pytest.mark.parametrize("harm", ["cut", "flip"])
def test_a_store_harmed_at_any_byte_gives_no_invented_row_and_no_silent_loss(store, harm):
    fill(store)
    facts, values, tape, _, _ = everything(store)
    draw = random.Random(1)
    for path in sorted(path for path in store.rglob("*") if path.is_file()):
        whole = path.read_bytes()
        for at in range(len(whole)) if path.name not in ("inventory", "schedule") else ():
            flipped = whole[:at] + bytes([whole[at] ^ 1 << draw.randrange(8)]) + whole[at + 1 :]
            path.write_bytes(whole[:at] if harm == "cut" else flipped)
            left, left_values, left_tape, damaged, report = everything(store)
            assert all(left.count(row) == facts.count(row) for row in left), (path, at)
            assert all(text in (values[name], "corrupt") for name, text in left_values.items()), (path, at)
            assert left_tape in (tape, Tape([], b""))
            torn = harm == "cut" and path.suffix == ".journal"
            assert damaged != torn or (left, left_values, left_tape) == (facts, values, tape), (path, at)
            if path.suffix in (".segment", ".pack", ".dump", ".dictionary", ".journal"):
                assert [damage.file for damage in report.damage] == [path.name] * (not torn), (path, at)
        path.write_bytes(whole)


def test_upkeep_keeps_whatever_a_harmed_store_could_still_show(store, tmp_path):
    fill(store)
    draw = random.Random(2)
    for path in sorted(path for path in store.rglob("*") if path.is_file() and path.stat().st_size):
        for _ in range(4):
            copy = shutil.copytree(store, tmp_path / f"copy-{draw.random()}")
            data = bytearray(path.read_bytes())
            data[draw.randrange(len(data))] ^= 0xFF
            (copy / path.relative_to(store)).write_bytes(data)
            before = {name: text for name, text in stored_texts(copy).items() if text != "corrupt"}
            made_up.gc(copy)
            assert stored_texts(copy).items() >= before.items(), path


def test_a_damaged_journal_frame_spares_later_ones_and_stays_on_record(store):
    writer = Writer(store)
    for name in "abc":
        writer.job(name, name * 50)
    writer.spool.abandon()
    [journal] = store.glob("live/*.journal")
    journal.write_bytes(journal.read_bytes().replace(b"b" * 50, b"x" * 50))
    assert stored_texts(store) == {"a": "a" * 50, "c": "c" * 50}
    made_up.gc(store)
    assert [issue.kind for issue in stored(store, Issue)] == ["damaged_file"]


def test_zeros_after_a_power_cut_are_a_torn_tail(store):
    writer = Writer(store)
    writer.job("a")
    writer.spool.abandon()
    [journal] = store.glob("live/*.journal")
    journal.write_bytes(journal.read_bytes() + bytes(4096))
    assert len(stored(store, Run)) == 1


def test_a_journal_recorded_as_a_value_is_never_read_as_frames(store, tmp_path):
    other = Writer(tmp_path / "other", "2")
    other.job("invented")
    [inner] = tmp_path.glob("other/live/*.journal")
    writer = Writer(store)
    [journal] = store.glob("live/*.journal")
    start = journal.stat().st_size
    writer.spool.append({}, {}, [made_up.node(inner.read_bytes())])
    writer.job("real")
    data = bytearray(journal.read_bytes())
    data[start + 4] ^= 1
    journal.write_bytes(data)
    assert list(stored_texts(store)) == ["real"]
    for each in (other, writer):
        each.spool.abandon()


def test_a_flipped_byte_in_a_pack_costs_one_block(store):
    with Writer(store) as writer:
        for number in range(100):
            writer.job(str(number), noise(15_000, number))
    [pack] = store.glob("packs/*")
    data = bytearray(pack.read_bytes())
    data[len(data) // 3] ^= 0xFF
    pack.write_bytes(data)
    assert 0 < list(stored_texts(store).values()).count("corrupt") <= 20


def test_verify_says_what_is_damaged_or_missing(project):
    assert project.cli("verify").returncode == 5
    fill(project.store)
    (project.store / "segments" / ".DS_Store").write_text("not ours")
    done = project.cli("verify")
    assert (done.returncode, done.stdout.endswith("all intact.\n")) == (0, True)
    [dump] = project.store.glob("dumps/*")
    dump.write_bytes(dump.read_bytes()[:-20])
    next(project.store.glob("packs/*.0.pack")).unlink()
    done = project.cli("verify")
    assert done.returncode == 1
    assert done.stdout.startswith("damaged: 'd.dump': it is cut short\nmissing: 1 piece of content\n")
