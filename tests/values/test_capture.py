import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import gc
import ipaddress
import json
import pathlib
import random
import sys
import types
import uuid
import weakref
import zoneinfo

import msgspec
import pytest

from everycall.content.capture.capturer import NOT_CAPTURED
from everycall.evidence import values

TRUNCATED = {"$unavailable": "truncated"}
RAN = []
ATTRIBUTES = "items keys values isoformat year hour days real args errno shape"
HOOKS = """repr str format iter len bool getitem contains hash eq lt index int float bytes reversed getattribute getattr
    sizeof instancecheck subclasscheck"""


def spied(*bases, **members):
    """A class, and a metaclass, that note in RAN every hook that is called."""

    def hooks(base):
        def spy(name):
            def hook(self, *args):
                RAN.append(name)
                if getattr(base, name, None) is None:
                    raise AttributeError(name)
                return getattr(base, name)(self, *args)

            return hook

        return {f"__{name}__": spy(f"__{name}__") for name in HOOKS.split()}

    noted = property(lambda self: RAN.append("property"))
    overridden = dict.fromkeys(ATTRIBUTES.split(), noted)
    meta = type("Meta", (type,), {**hooks(type), "__name__": noted, "__mro__": noted, "__dict__": noted})
    own = {**hooks(bases[0] if bases else object), **overridden, "__class__": noted, "__module__": __name__}
    return meta("Spied", bases, own | members)


class Plan(enum.Enum):
    PRO = "pro"
    FREE = 0


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(slots=True)
class Slotted:
    name: str
    _private: int = 0


@dataclasses.dataclass
class Customer:
    plan: Plan
    friend: object = None


class Repository:
    def __init__(self):
        self.table, self.plan, self.rows, self._hidden = "orders", Plan.PRO, ["another customer"], 1


class Record(msgspec.Struct):
    size: int


def reordered():
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


FORMS = [
    (float("nan"), {"$float": "NaN"}),
    (float("-inf"), {"$float": "-Infinity"}),
    ([2**53 + 1, -(2**63), 2**70, 10**3000], [2**53 + 1, -(2**63), 2**70, 10**3000]),
    ([1 << 20_000], [{"$int": hex(1 << 20_000)}]),
    ("\\é\ud800", {"$surrogates": "\\\\é\\ud800"}),
    ({"\ud800": 1}, {"$map": [[{"$surrogates": "\\ud800"}, 1]]}),
    ({(1, 2): "a", 1: "b", "1": "c"}, {"$map": [[[1, 2], "a"], [1, "b"], ["1", "c"]]}),
    ([b"text", bytearray(b"\xff")], [{"$utf8": "text"}, {"$bytes": "/w=="}]),
    (decimal.Decimal("1.10"), {"$decimal": "1.10"}),
    ([1j, fractions.Fraction(1, 3)], [{"$complex": [0.0, 1.0]}, {"$fraction": [1, 3]}]),
    (datetime.timedelta(days=-1, milliseconds=500), {"$timedelta": -86399.5}),
    ([datetime.date(2027, 1, 2), datetime.time(5, 6)], ["2027-01-02", "05:06:00"]),
    (datetime.datetime(2027, 1, 2, tzinfo=datetime.UTC), "2027-01-02T00:00:00+00:00"),
    (uuid.UUID(int=5), "00000000-0000-0000-0000-000000000005"),
    ([pathlib.Path("a") / "b", ipaddress.ip_address("::1")], ["a/b", "::1"]),
    ([{"b", "a"}, collections.deque([1])], [["a", "b"], [1]]),
    ([reordered(), collections.Counter("aa"), collections.UserDict(a=1)], [{"b": 2, "a": 1}, {"a": 2}, {"a": 1}]),
    (collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
    ([Plan.PRO, Plan.FREE, Access.READ | Access.WRITE], ["pro", "FREE", "READ|WRITE"]),
    ([Customer(Plan.PRO, Slotted("Ada")), Record(3)], [{"plan": "pro", "friend": {"name": "Ada"}}, {"size": 3}]),
    (types.SimpleNamespace(a=[1]), {"a": [1]}),
    (Repository(), {"table": "orders", "plan": "pro"}),
    (
        [json.JSONDecoder(), Customer, len],
        [{"$opaque": n} for n in ("JSONDecoder", "type", "builtin_function_or_method")],
    ),
    (memoryview(b"abc"), {"$opaque": "memoryview", "shape": [3]}),
    ({"$unavailable": "lost", "$ref": 1}, {"$$unavailable": "lost", "$ref": 1}),
]


@pytest.mark.parametrize(("value", "form"), FORMS, ids=map(str, range(len(FORMS))))
def test_json_forms(through, value, form):
    assert repr(through(value)) == repr(form)
    assert through.state == "available"


def test_a_named_time_zone(through):
    if "Europe/Oslo" not in zoneinfo.available_timezones():
        pytest.skip("no time zone database")
    assert through(datetime.datetime(2027, 7, 2, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))).endswith("+02:00")


def test_pydantic_models(through):
    pydantic = pytest.importorskip("pydantic")

    class Login(pydantic.BaseModel, extra="allow"):
        site: pydantic.HttpUrl
        phrase: pydantic.SecretStr
        _cache: int = 1

    assert through(Login(site="https://a.example", phrase="x", more=[1])) == {
        "site": "https://a.example/",
        "phrase": {"$unavailable": "redacted"},
        "more": [1],
    }
    assert through.state == "redacted"
    assert through(pydantic.RootModel[list[int]]([1])) == [1]


def test_library_types_follow_the_table(through):
    def library_class(module, name):
        return dataclasses.make_dataclass(name, ["output", "deps"], module=module)

    assert through(library_class("pydantic_ai.run", "AgentRunResult")("answer", "others")) == {"output": "answer"}
    context = library_class("pydantic_ai._run_context", "RunContext")
    assert through(dataclasses.make_dataclass("Mine", [], bases=(context,), module=__name__)(1, 2)) == {
        "$opaque": "Mine"
    }
    assert through(library_class("unknown", "Context")(1, 2)) == {"$opaque": "Context"}


def test_arguments(through):
    snapshot = through.capturer.arguments(("self", "gone", "n"), [Repository(), NOT_CAPTURED, 1])
    assert values.parse(through.text(through.encoder.encode(snapshot))) == {
        "self": {"$opaque": "Repository"},
        "gone": {"$unavailable": "not_captured"},
        "n": 1,
    }


def test_capture_runs_none_of_the_programs_code(through):
    zone = spied(datetime.tzinfo, utcoffset=lambda self, at: RAN.append("utcoffset"))()
    key = spied()()
    cases = [
        (spied(str)("a"), "a"),
        (spied(int)(2**70), 2**70),
        (spied(float)(1.5), 1.5),
        (spied(bytes)(b"a"), {"$utf8": "a"}),
        (spied(list)([1]), [1]),
        (spied(tuple)([1]), [1]),
        (spied(dict)(a=1), {"a": 1}),
        (spied(set)([1]), [1]),
        (spied(collections.deque)([1]), [1]),
        (spied(collections.OrderedDict)([("a", 1)]), {"a": 1}),
        (spied(decimal.Decimal)("1.5"), {"$decimal": "1.5"}),
        (spied(datetime.date)(2027, 1, 2), "2027-01-02"),
        (spied(datetime.datetime)(2027, 1, 2, tzinfo=zone), "2027-01-02T00:00:00[Spied]"),
        ({spied(str)("a"): 1}, {"a": 1}),
        (collections.OrderedDict({key: 1}), {"$map": [[{"$opaque": "Spied"}, 1]]}),
        ({key, spied()()}, 2 * [{"$opaque": "Spied"}]),
        (spied(), {"$opaque": "Meta"}),
        ((RAN.append("generator") for _ in "a"), {"$opaque": "generator"}),
    ]
    errors = [spied(OSError)(2, "gone"), spied(Exception)(key), KeyError(key), ValueError([key], {key: 1})]
    errors += [OSError(2, "gone", key), ValueError(spied(Exception)("a")), ExceptionGroup(spied(str)("a"), errors[:1])]
    errors += [SyntaxError(key), ValueError(1, spied(Exception)("a")), ImportError(key), AttributeError("a", obj=key)]
    RAN.clear()
    assert [through(value) for value, _ in cases] == [form for _, form in cases]
    assert all("message" in through(error) for error in errors)
    assert RAN == []


def test_a_snapshot_keeps_nothing_alive_and_never_changes(through):
    local = dataclasses.make_dataclass("Local", ["notes"], module=__name__, slots=True, weakref_slot=True)
    value = local(["first"])
    snapshot = through.capturer.value(value)
    value.notes.append("later")
    references = [weakref.ref(value), weakref.ref(local)]
    del value, local
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert through.text(through.encoder.encode(snapshot)) == b'{"notes":["first"]}'


def test_cycles_are_marked_and_sharing_is_not_a_cycle(through):
    customer = Customer(Plan.PRO)
    customer.friend = [customer]
    assert through(customer) == {"plan": "pro", "friend": [{**TRUNCATED, "cycle": 2}]}
    assert through.state == "truncated"
    assert through(2 * [[1]]) == [[1], [1]]


def test_depth_is_bounded(through):
    nested = []
    for _ in range(5000):
        nested = [nested]
    assert through.text(through.encoder.encode_plain(nested)) == b"[" * 64 + b'{"$unavailable":"truncated"}' + b"]" * 64


def test_capture_at_the_recursion_limit(through):
    def descend():
        try:
            return descend()
        except RecursionError as error:
            return through.capturer.value({"n": [[1]], "error": error})

    shown = values.parse(through.text(through.encoder.encode(descend())))
    assert (shown["n"], shown["error"]["type"]) == ([[1]], "RecursionError")


def shared(wrap):
    value = 1
    for _ in range(50):
        value = wrap(value)
    return value


HUGE = {
    "string": lambda: "word " * 20_000_000,
    "bytes": lambda: b"\xff" * 20_000_000,
    "list": lambda: [0] * 3_000_000,
    "dict": lambda: dict.fromkeys(map(str, range(400_000))),
    "set": lambda: set(range(400_000)),
    "integer": lambda: 1 << 100_000_000,
    "many strings": lambda: ["word " * 100_000] * 100,
    "shared lists": lambda: shared(lambda value: [value, value]),
    "shared records": lambda: shared(lambda value: Customer(value, value)),
    "shared maps": lambda: shared(lambda value: {1: value, 2: value}),
    "shared errors": lambda: shared(lambda value: ExceptionGroup("a", 2 * [KeyError() if value == 1 else value])),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_part_is_cut_and_its_neighbours_survive(through, name):
    snapshot = through.capturer.value({"before": 1, "huge": HUGE[name](), "after": {"usage": [1, 2], "text": "hi"}})
    assert snapshot.size < 20 << 20
    shown = values.parse(through.text(through.encoder.encode(snapshot)))
    assert through.state == "truncated"
    huge = msgspec.json.encode(shown.pop("huge"))
    assert b'{"$unavailable":"truncated"' in huge or b'{"$truncated":' in huge
    assert shown == {"before": 1, "after": {"usage": [1, 2], "text": "hi"}}


def is_cut_from(shown, value):
    if shown in (value, TRUNCATED):
        return True
    if isinstance(value, str):
        return value.startswith(shown["$truncated"].removesuffix("[truncated]")) and shown["length"] == len(value)
    if isinstance(value, dict):
        complete = shown.pop("$more", None) == TRUNCATED or shown.keys() == value.keys()
        return complete and all(is_cut_from(item, value[key]) for key, item in shown.items())
    if shown[-1:] == [{"$more": TRUNCATED}]:
        shown, value = shown[:-1], value[: len(shown) - 1]
    return len(shown) == len(value) and all(map(is_cut_from, shown, value))


def test_every_cut_is_marked(pipeline):
    rng = random.Random(8)

    def tree(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice([1, None, "é😀 " * rng.randrange(10), "word " * rng.randrange(400)])
        items = [tree(depth - 1) for _ in range(rng.randrange(6))]
        return items if rng.random() < 0.5 else {f"k{n}": item for n, item in enumerate(items)}

    for limit in (1, 50, 1000, 20_000):
        through = pipeline(max_value_size=limit)
        for _ in range(150):
            value = tree(4)
            shown = through(value)
            assert (through.state == "available") == (shown == value)
            assert through.state == "available" or len(json.dumps(value)) > limit
            assert is_cut_from(shown, value)


def test_capture_imports_no_library(project):
    loaded = "{'msgspec', 'pydantic', 'decimal', 're'} & set(sys.modules)"
    program = f"import sys, everycall.content.capture.capturer; print({loaded})"
    baseline = project.call(sys.executable, "-c", program.replace(", everycall.content.capture.capturer", "")).stdout
    assert project.call(sys.executable, "-c", program).stdout == baseline != ""
