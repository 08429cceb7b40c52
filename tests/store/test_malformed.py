"""Files whose checksums are right, and whose content is not."""

import made_up
import msgspec
import pytest
import zstandard
from made_up import Writer, rows, texts

from everycall.evidence import columns, frames, sealed, values
from everycall.evidence.facts import Function, Run
from everycall.evidence.tape import Tape
from everycall.store.reading import files, snapshot
from everycall.store.reading.verification import verify

encode = msgspec.msgpack.encode
HEADER = sealed.Header(["s"], 0, 0, 0)
[[RUNS, _, ONE_RUN]] = msgspec.msgpack.decode(columns.encode_facts({Run: [made_up.run("x")]}))
# A zstd frame that says it holds a terabyte.
VAST = b"\x28\xb5\x2f\xfd\xe0" + (1 << 40).to_bytes(8, "little") + b"\x01\x00\x00"


def segment(*part):
    return sealed.encode_segment(HEADER, [encode([part])])


def framed(tag, payload):
    return frames.assemble([(frames.HEADER, encode(HEADER)), (tag, payload), (frames.END, b"")])


MALFORMED = {
    "segments/header.segment": frames.assemble([(frames.HEADER, b"\xc1"), (frames.END, b"")]),
    "segments/not-zstd.segment": framed(frames.FACTS, b"text"),
    "segments/vast.segment": framed(frames.FACTS, VAST),
    "segments/endless-rows.segment": segment(RUNS, 1 << 40, ONE_RUN),
    "segments/negative-table.segment": segment(-1, 1, ONE_RUN),
    "segments/few-columns.segment": segment(RUNS, 1, ONE_RUN[:3]),
    "segments/uneven.segment": segment(RUNS, 3, [["x", "y"], *ONE_RUN[1:]]),
    "segments/short-cid.segment": sealed.encode_segment(
        HEADER, [columns.encode_facts({Run: [made_up.run("x", input_cid=b"abc")]})]
    ),
    "packs/uneven.pack": framed(frames.NODES, zstandard.compress(encode([encode([[bytes(16)], []])]))),
    "dumps/no-such-run.dump": sealed.encode_dump(HEADER, [Tape([], bytes(48))]),
    "dumps/half-a-record.dump": sealed.encode_dump(HEADER, [Tape(["x"], bytes(24))]),
    "live/entry.0.journal": frames.assemble([(frames.HEADER, b"\x01"), (frames.ENTRY, b"\x01")]),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_file_is_damage_and_the_rest_is_read(store, name):
    with Writer(store) as writer:
        writer.job("a", "kept")
    (store / name).write_bytes(MALFORMED[name])
    with snapshot.take(store) as view:
        assert [damage.file for damage in verify(view).damage] == [name.partition("/")[2]]
        assert [run.run_id for run in rows(view, Run)] == [writer.id("a")]
    made_up.gc(store)
    with snapshot.take(store) as view:
        assert texts(view) == {"a": "kept"}


def test_a_field_of_the_wrong_type_costs_its_own_row():
    batch = columns.encode_facts({Run: [made_up.run("a"), made_up.run("b", tenant=5), made_up.run("c")]})
    problems = []
    assert columns.decode([batch], problems=problems)[Run]["run_id"] == ["a", "c"]
    assert problems
    with pytest.raises(frames.MALFORMED):
        columns.decode([batch])


def test_names_in_files_do_not_lead_out_of_the_store(store):
    writer = Writer(store)
    writer.spool.append({Function: [Function("../../out", 7, "app.job", "function", "project")]}, {}, [])
    writer.spool.abandon()
    made_up.gc(store)
    assert list(store.parent.iterdir()) == [store]
    (store / "ledger").write_bytes(frames.encode_document(files.Ledger(removing=["../../other.pack"])))
    assert files.read_ledger(str(store)) is None


@pytest.mark.parametrize("text", [b"1,2", b"[1", b"", pytest.param(b"[" * 100_000, id="deep")])
def test_a_node_that_is_not_one_json_value_is_corrupt(text):
    cid, node = made_up.node(text)
    assert values.assemble([cid], lambda cids: {cid: node}) == {cid: "corrupt"}
