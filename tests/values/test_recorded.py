"""Values as a recorded program leaves them in SQL."""

import re

import pytest
import zstandard

TRUNCATED = {"$unavailable": "truncated"}


def kept(project, columns):
    rows = project.query(f"SELECT {columns} FROM retained_calls WHERE fqn = 'app.job' ORDER BY started_at").rows
    return [tuple(row.values()) for row in rows]


def test_a_cycle_a_client_and_a_huge_string_are_bounded_and_marked(record):
    project = record("""
        import dataclasses, http.client, everycall

        @dataclasses.dataclass
        class Node:
            parent: object = None

        @everycall.entrypoint
        def job(settings, node, client, text, last): ...

        settings, node = {"n": 1}, Node()
        settings["self"], node.parent = settings, node
        job(settings, node, http.client.HTTPConnection("localhost"), "word " * 20_000_000, "kept")
    """)
    [(state, args)] = kept(project, "args_state, args")
    assert state == "truncated"
    assert args.pop("text").endswith("word[truncated]")
    assert args == {
        "settings": {"n": 1, "self": {**TRUNCATED, "cycle": 1}},
        "node": {"parent": {**TRUNCATED, "cycle": 1}},
        "client": {"$opaque": "HTTPConnection"},
        "last": "kept",
    }
    assert project.sql("SELECT fqn FROM retained_calls WHERE fqn = 'app.job' AND args['last'] = 'kept'") == [
        ("app.job",)
    ]
    assert project.stored_bytes() < 100_000


def test_lazy_and_locking_objects_are_left_alone(record):
    project = record("""
        import threading, everycall

        lock = threading.Lock()

        class Query:
            def __iter__(self, *args):
                with lock:
                    return iter(())

            __repr__ = __str__ = __len__ = __getattr__ = __iter__

        @everycall.entrypoint
        def job(rows, query):
            return sum(rows)

        with lock:
            print(job((n for n in range(4)), Query()))
    """)
    assert project.last.stdout == "6\n"
    assert kept(project, "args") == [({"rows": {"$opaque": "generator"}, "query": {"$opaque": "Query"}},)]


def test_awkward_results_are_shown_faithfully(record):
    project = record(r"""
        import everycall

        @everycall.entrypoint
        def job(value):
            return value

        for value in (float("nan"), float("inf"), 2**53 + 1, 2**70, "a\ud800", {(1, 2): 3}, {"$opaque": 1}, "plain"):
            job(value)
    """)
    assert [
        value
        for (value,) in project.sql("""SELECT "return" FROM retained_calls WHERE fqn = 'app.job' ORDER BY started_at""")
    ] == [
        {"$float": "NaN"},
        {"$float": "Infinity"},
        2**53 + 1,
        2**70,
        {"$surrogates": "a\\ud800"},
        {"$map": [[[1, 2], 3]]},
        {"$$opaque": 1},
        "plain",
    ]


def test_a_list_is_shown_as_it_was_at_entry_or_says_that_it_was_read_later(record):
    project = record("""
        import contextlib, everycall

        def reply(messages):
            messages.append("during")
            raise ValueError

        @everycall.entrypoint
        def job(messages):
            reply(messages)

        messages = ["first"]
        with contextlib.suppress(ValueError):
            job(messages)
        messages.append("after")
    """)
    assert project.sql("""SELECT args['messages'], args_taken_at = 'entry' FROM retained_calls
                          WHERE fqn IN ('app.job', 'app.reply') ORDER BY fqn""") == [
        (["first"], True),
        (["first", "during"], False),
    ]


def test_a_prompt_and_its_reply_survive_a_huge_image(record):
    project = record("""
        import base64, random, everycall

        @everycall.entrypoint
        def job(content):
            return {"reply": "a cat", "usage": {"total_tokens": 7}}

        for size in (7_500_000, 600_000, 600_000):
            image = base64.b64encode(random.Random(1).randbytes(size)).decode()
            job([{"image_url": "data:image/png;base64," + image}, {"text": "What is this?"}])
    """)
    assert project.sql("""SELECT args_state, args['content'][1]['text'], "return"['usage']['total_tokens']
                          FROM retained_calls WHERE fqn = 'app.job' ORDER BY started_at""") == [
        (state, "What is this?", 7) for state in ("truncated", "available", "available")
    ]
    assert kept(project, "args['content'][0]['image_url']")[0][0].startswith("data:image/png;base64,")
    assert project.stored_bytes() < 1_000_000


def test_no_file_holds_a_key(record):
    project = record("""
        import contextlib, everycall

        KEY = "sk-" + "Zq7x" * 8
        PLAIN = "Zq7x" * 2

        class Client:
            def __init__(self):
                self.api_key, self.region = PLAIN, "eu"

        @everycall.entrypoint
        def job(headers, url, text, client, max_tokens):
            raise PermissionError(f"{url} refused {KEY}")

        with contextlib.suppress(PermissionError):
            job({"Authorization": PLAIN, "Accept": "*/*"}, f"https://a.example/v1?key={PLAIN}&n=1", KEY, Client(), 50)
    """)
    hidden = {"$unavailable": "redacted"}
    assert kept(project, "args, error['message']") == [
        (
            {
                "headers": {"Authorization": hidden, "Accept": "*/*"},
                "url": "https://a.example/v1?key=[redacted]&n=1",
                "text": "[redacted]",
                "client": {"api_key": hidden, "region": "eu"},
                "max_tokens": 50,
            },
            "https://a.example/v1?key=[redacted]&n=1 refused [redacted]",
        )
    ]
    content = everything_in(project.store)
    assert b"a.example" in content
    assert b"Zq7x" not in content


def everything_in(store):
    """Every file's bytes, and whatever decompresses from any place in them."""
    found = []
    for path in store.rglob("*"):
        data = path.read_bytes() if path.is_file() else b""
        found.append(data)
        for match in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
            found.append(zstandard.ZstdDecompressor().decompressobj().decompress(data[match.start() :]))
    return b"\n".join(found)


@pytest.mark.parametrize("sender", ["signal.raise_signal(signal.SIGALRM)", "send()"])
def test_an_exception_that_arrives_during_a_capture_reaches_the_program(record, sender):
    record(f"""
        import ctypes, signal, threading, time

        import everycall

        class Timeout(Exception): ...

        def handler(number, frame):
            raise Timeout

        def send():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threading.get_ident()), ctypes.py_object(Timeout))

        # Capture calls the `__str__` of a library's error, which makes the moment certain.
        library = dict(globals(), __name__="http.client", pending=[1])
        exec('''class Refused(Exception):
            def __str__(self):
                while pending and pending.pop():
                    {sender}
                return "refused"
        class Broken(Exception):
            def __str__(self):
                raise ValueError
        ''', library)

        @everycall.capture
        def handle(error): ...

        signal.signal(signal.SIGALRM, handler)
        handle(library["Broken"]("its own failure is no interruption"))
        try:
            handle(library["Refused"]())
            for _ in range(100):
                time.sleep(0.001)
        except Timeout:
            pass
        else:
            raise SystemExit("it was swallowed")
    """)
