import base64
import json
import random

import pytest
import zstandard

from everycall.evidence import values

ALPHABET = 'ab \n\t"\\/\0\x01\x1f\x7féÿĀ€😀{}[]:,$'
KEYS = ["a", "b", "", "é€", "$ref", "$unavailable", "$$more", "$redacted", "name", "value", '"\x01']


def random_value(rng, depth=0):
    kind = rng.randrange(9 if depth < 4 else 6)
    if kind < 6:
        text = "".join(rng.choices(ALPHABET, k=rng.choice([0, 1, 5, 40, 300])))
        number = rng.random() * 10.0 ** rng.randint(-30, 30)
        integer = rng.choice([-1, 1]) * 2 ** rng.randrange(80) + rng.randint(-1, 1)
        return [rng.choice([None, True, False, 0, -0.0]), integer, number, text, text, "[redacted]"][kind]
    count = rng.choice([0, 1, 3, 3, 60 if depth < 2 else 2])
    if kind == 6:
        return {rng.choice(KEYS) + "x" * (n // 4): random_value(rng, depth + 1) for n in range(count)}
    return [random_value(rng, depth + 1) for _ in range(count)]


def json_form(value):
    if isinstance(value, dict):
        return {values.stored_key(key): json_form(item) for key, item in value.items()}
    return [json_form(item) for item in value] if isinstance(value, list) else value


def words(rng, count):
    return " ".join("".join(rng.choices("etaoinshrdlu", k=6)) for _ in range(count))


def test_values_round_trip_with_one_cid_by_every_route(through):
    rng = random.Random(1)
    for _ in range(600):
        value = random_value(rng)
        text = through.text(through.encoder.encode(through.capturer.value(value)))
        assert repr(values.parse(text)) == repr(json_form(value))
        assert through.state == "available"
        for body in (json.dumps(value), json.dumps(value, ensure_ascii=False, indent=1), "\ufeff" + json.dumps(value)):
            assert through.encoder.encode_json(body.encode()) == ("available", through.cid)
        assert through.encoder.encode_plain(value) == ("available", through.cid)


def test_damaged_wire_bodies_are_kept_as_what_they_are(through):
    rng = random.Random(2)
    for _ in range(3000):
        body = bytearray(json.dumps(random_value(rng, 2), ensure_ascii=rng.random() < 0.5).encode())
        body[rng.randrange(len(body))] = rng.choice(b'\0\x01\x03\x07\x0b\xff"\\,]}0e-u ')
        body = bytes(body[: rng.choice([None, rng.randrange(len(body))])])
        through.wire(body)
        try:
            expected = json.loads(body)
        except ValueError:
            try:
                expected = body.decode()
            except UnicodeDecodeError:
                expected = body
        assert through.wire(body) == through(expected), body


@pytest.mark.parametrize("body", [b"[NaN, -Infinity, 1e999, -0, 1E2]", b'"\\ud800"', b"[" * 200 + b"]" * 200])
def test_unusual_json(through, body):
    assert through.wire(body) == through(json.loads(body))


def test_a_record_is_stored_once_alone_and_in_a_list(through):
    rng = random.Random(3)
    records = [{"id": n, "title": words(rng, 20), "city": words(rng, 5)} for n in range(100)]
    through(records)
    before = through.stored_bytes()
    assert [through(record) for record in records] == records
    assert through.stored_bytes() == before


def test_an_image_is_stored_once_in_every_form(through):
    image = random.Random(4).randbytes(300_000)
    text = base64.b64encode(image).decode()
    for value in (text, {"url": f"data:image/png;base64,{text}"}):
        assert through(value) == through.wire(json.dumps(value).replace("/", "\\/").encode()) == value
    assert through(image) == {"$bytes": text}
    assert through.stored_bytes() < len(text) + 500


@pytest.mark.parametrize("slides", [False, True])
def test_a_changing_list_costs_about_its_new_items(through, slides):
    rng = random.Random(5)
    history = [{"role": "user", "content": words(rng, 15)} for _ in range(5000)]
    through(history)
    before = through.stored_bytes()
    for _ in range(20):
        history = [*history[slides:], {"role": "user", "content": words(rng, 15)}]
        assert through(history) == history
    assert (through.stored_bytes() - before) / 20 < 2500


def test_a_conversation_compresses_to_little_more_than_its_text(through):
    rng = random.Random(6)
    vocabulary = words(rng, 2000).split()
    messages, sent = [], 0
    for _ in range(64):
        messages.append({"role": "user", "content": " ".join(rng.choices(vocabulary, k=135))})
        sent += len(json.dumps(messages))
        through({"messages": messages})
        through.wire(json.dumps({"messages": messages, "model": "m"}).encode())
        messages.append({"role": "assistant", "content": "hello"})
    stored = len(zstandard.compress(b"".join(through.nodes.values()))) + values.CID_SIZE * len(through.nodes)
    assert sent / stored > 55


def test_a_remembered_message_is_never_taken_for_a_similar_one(through):
    rng = random.Random(7)
    history = [{"content": "x " * 400 + "0"} for _ in range(20)]
    # More than the memory of recent input holds.
    for turn in range(500):
        rng.choice(history)["content"] = "x " * rng.choice([400, 20_000]) + str(turn)
        assert through(history) == through.wire(json.dumps(history).encode()) == history


def test_nothing_is_shared_with_a_forgotten_generation(through):
    value = [{"content": f"{n} " * 300, "password": "x"} for n in range(50)]
    first = through(value)
    assert (through(value), through.state) == (first, "redacted")
    through.encoder.forget()
    through.nodes.clear()
    assert through(value) == first


def test_children_are_all_that_a_value_needs(through):
    through([{"content": f"{n} " * 300} for n in range(500)])
    reached, wanted = set(), [through.cid]
    while wanted:
        reached.add(cid := wanted.pop())
        wanted += values.children(through.nodes[cid])
    assert reached == set(through.nodes)


def test_a_missing_node_gives_its_reason(through):
    through(["a " * 500])
    root = through.cid
    [child] = values.children(through.nodes[root])
    assert values.assemble([root], lambda cids: {**through.nodes, child: "expired"}) == {root: "expired"}
    assert values.assemble([root], lambda cids: {}) == {root: "lost"}


def test_crafted_nodes_cannot_exhaust_the_reader(monkeypatch):
    monkeypatch.setattr(values, "MAX_ASSEMBLED_SIZE", 1 << 20)
    cids = [n.to_bytes(16) for n in range(5000)]
    loop = {cids[0]: b"[\x01%s]" % cids[0]}
    chain = {cids[n]: b"[\x01%s]" % cids[n + 1] for n in range(4999)} | {cids[4999]: b"1"}
    bomb = {cids[n]: b"[\x01%s,\x01%s]" % (cids[n + 1], cids[n + 1]) for n in range(100)} | {cids[100]: b"1"}
    for nodes in (loop, chain, bomb, {cids[0]: b"[\x01short"}):
        assert values.assemble(cids[:1], lambda wanted, nodes=nodes: nodes) == {cids[0]: "corrupt"}


def test_nothing_is_captured_when_values_are_off(pipeline):
    off = pipeline(capture_values=False)
    assert off.encoder.encode(off.capturer.value(1)) == off.encoder.encode_json(b"1") == ("not_captured", None)
    assert off.encoder.drain() == []
