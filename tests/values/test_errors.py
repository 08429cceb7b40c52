import json
import subprocess
import urllib.error

import pytest


class Refused(Exception):
    def __init__(self, reason, order):
        super().__init__(reason)
        self.order = order

    def __str__(self):
        raise AssertionError("the program's own __str__ ran")


class Missing(KeyError):
    pass


class Noisy:
    def __repr__(self):
        raise SystemExit("the program's own __repr__ ran")


def caught(action):
    try:
        action()
    except Exception as error:
        return error


ERRORS = [
    ValueError(),
    ValueError("a", 2, [None, {"b": 1.5}]),
    ValueError(KeyError("inner")),
    Missing("a"),
    KeyError(("a", 1)),
    KeyError(int),
    OSError(2, "gone", "a", None, "b"),
    SystemExit(3),
    ExceptionGroup("both", [KeyError(1), ValueError()]),
    subprocess.CalledProcessError(1, ["ls", "-l"]),
    urllib.error.URLError(ConnectionRefusedError(111, "refused")),
    caught(lambda: json.loads("{")),
    caught(lambda: b"\xff".decode()),
    caught(lambda: compile("a b", "file.py", "exec")),
    caught(lambda: __import__("no_such_module")),
    caught(lambda: Noisy().missing),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_the_message_is_what_str_gives(through, error):
    shown = through(error)
    assert (shown["type"], shown["message"]) == (type(error).__name__, str(error))


def test_a_project_class_with_its_own_str_shows_its_args(through):
    assert through(Refused("no stock", 7)) == {
        "type": "Refused",
        "message": "no stock",
        "attributes": {"order": 7},
        "cause": None,
    }
    assert through(KeyError(Noisy()))["message"] == "<Noisy>"
    assert through(urllib.error.URLError(Refused("no stock", 7)))["message"] == "no stock"


def test_causes_and_groups_nest_and_equal_errors_share_a_cid(through):
    def fail():
        try:
            {}["a"]
        except KeyError as error:
            raise ExceptionGroup("both", [ValueError("b")]) from error

    shown = through(caught(fail))
    assert (shown["cause"]["type"], shown["exceptions"][0]["message"]) == ("KeyError", "b")
    assert through.encoder.encode(through.capturer.error(caught(fail))) == ("available", through.cid)


def test_pydantic_errors(through):
    pydantic = pytest.importorskip("pydantic")

    class Login(pydantic.BaseModel):
        age: int
        password: str = pydantic.Field("long enough", min_length=8)

    error = caught(lambda: Login(age="old"))
    assert through(error)["message"] == str(error)
    assert "input_type=Noisy" in through(caught(lambda: Login(age=Noisy())))["message"]
    for fields in ({"age": 1, "password": "hunter2"}, {"name": "a" * 40, "password": "a long one with hunter2"}):
        assert "hunter2" not in str(through(caught(lambda fields=fields: Login(**fields))))


def test_pydantic_errors_that_wrap_the_programs_own(through):
    pydantic = pytest.importorskip("pydantic")
    ran = []

    class Odd(ValueError):
        def __str__(self):
            ran.append(self)
            return "odd"

    class Order(pydantic.BaseModel):
        size: int

        @pydantic.field_validator("size")
        @classmethod
        def check(cls, size):
            raise Odd("from args") if size else ValueError("plain")

    plain, odd = caught(lambda: Order(size=0)), caught(lambda: Order(size=1))
    ran.clear()
    assert through(plain)["message"] == str(plain)
    assert through(odd)["message"].startswith("1 validation error for Order")
    assert ran == []


def test_openai_errors(through):
    openai, httpx = pytest.importorskip("openai"), pytest.importorskip("httpx2")
    response = httpx.Response(429, request=httpx.Request("POST", "http://localhost", headers={"x-key": "hunter2"}))
    error = openai.RateLimitError("Error code: 429", response=response, body={"code": "slow_down"})
    shown = through(error)
    assert (shown["message"], shown["attributes"]["status_code"]) == (str(error), 429)
    assert "hunter2" not in str(shown)
