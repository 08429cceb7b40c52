"""What a function redacts or withholds is not stored by its wrappers, or by the calls below it."""

import pytest

DECORATORS = """
        import asyncio, functools, threading, everycall

        def wraps(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs)
            return wrapper

        def bare(function):
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs)
            return wrapper

        def refuses(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                raise OSError("too many calls")
            return wrapper

        def renames(function):
            @functools.wraps(function)
            def wrapper(first, second=None, **named):
                return function(first, *[second] * (second is not None), **named)
            return wrapper

        class Class:
            def __init__(self, function):
                self.function = function

            def __call__(self, *args, **kwargs):
                return self.attempt(self.function, args, kwargs)

            def attempt(self, function, args, kwargs):
                return function(*args, **kwargs)

        def passed(function):
            return functools.partial(retry, function)

        def retry(function, *args, **kwargs):
            return function(*args, **kwargs)

        def positional(function):
            def wrapper(first, second=None, **named):
                return call(function, (first,) if named else (first, second), named)
            return wrapper

        def call(function, given, named):
            return function(*given, **named)

        class Slots:
            __slots__ = ("_function",)

            def __init__(self, function):
                self._function = function

            def __call__(self, *args, **kwargs):
                return self._function(*args, **kwargs)

        def stacked(function):
            return wraps(bare(wraps(functools.lru_cache(function))))
"""


def stored(run):
    return str(
        run.query('SELECT args, "return", error FROM retained_calls').rows + run.query("SELECT value FROM errors").rows
    )


@pytest.mark.parametrize(
    "decorator", ["wraps", "bare", "refuses", "renames", "Class", "passed", "stacked", "positional", "Slots"]
)
def test_a_wrapper_keeps_nothing_that_its_function_would_not(record, decorator):
    run = record(
        DECORATORS
        + f"""
        @{decorator}
        def log_in(user, password):
            raise OSError("down")

        @{decorator}
        @everycall.capture(inputs=False, error=False)
        def diagnose(patient, notes):
            raise OSError(notes)

        @everycall.entrypoint
        def handle(number):
            calls[number]()

        calls = [
            lambda: log_in("ada", "hunter2-PRIVATE"),
            lambda: log_in("ada", password="hunter2-PRIVATE"),
            lambda: diagnose("PRIVATE", "n"),
            lambda: diagnose("p", notes="n"),
            lambda: diagnose("PRIVATE", notes="n"),
        ]
        for number in range(5):
            try:
                handle(number)
            except OSError:
                pass
        """
    )
    assert "PRIVATE" not in stored(run)
    assert "'notes'" not in stored(run)
    assert "'number': 4" in stored(run)


def test_a_wrapper_of_an_ordinary_function_keeps_its_arguments(record):
    run = record(
        DECORATORS
        + """
        @everycall.capture(inputs=False)
        def other(): ...

        @refuses
        def ship(order, note): ...

        @everycall.capture
        def total(*numbers):
            return sum(numbers)

        @wraps
        @everycall.capture(inputs=False)
        def score(notes):
            return 7

        total(1, 2)
        score("notes")
        ship("B503", note="fragile")
        """,
        exit_code=1,
    )
    calls = run.query(
        """SELECT args, "return" FROM retained_calls WHERE fqn ~ 'total|score|wrapper' ORDER BY started_at"""
    )
    assert [tuple(row.values()) for row in calls.rows] == [
        ({"numbers": [1, 2]}, 3),
        ({"$unavailable": "not_captured"}, 7),
        ({"args": ["B503"], "kwargs": {"note": "fragile"}}, None),
    ]


@pytest.mark.parametrize(
    "call",
    [
        "clean(notes)",
        "asyncio.run(asyncio.to_thread(clean, notes))",
        "thread = threading.Thread(target=clean, args=[notes]); thread.start(); thread.join()",
        "with everycall.run('block'): clean(notes)",
        "everycall.entrypoint(clean)(notes)",
    ],
)
def test_calls_below_a_function_that_withholds_its_inputs_keep_no_values(record, call):
    run = record(f"""
        import asyncio, threading, everycall

        @everycall.capture
        def clean(text):
            return text.strip()

        @everycall.capture(inputs=False)
        def triage(notes):
            {call}
            return "urgent"

        for text in ("PRIVATE", "PRIVATE too"):
            triage(text)
        clean("public")
    """)
    assert "PRIVATE" not in stored(run)
    assert "urgent" in stored(run)
    assert "public" in stored(run)
    assert run.sql("SELECT count(*) FROM retained_calls WHERE fqn = 'app.clean'") == [(3,)]


def test_an_error_that_a_function_withholds_is_withheld_by_its_callers_too(record):
    run = record(
        """
        import everycall

        @everycall.ignore
        @everycall.capture(error=False)
        def check():
            raise ValueError("PRIV" + "ATE")

        @everycall.entrypoint
        def job():
            try:
                check()
            except ValueError as error:
                raise KeyError("other") from error

        job()
        """,
        exit_code=1,
    )
    assert "PRIVATE" not in stored(run)
    assert run.sql("SELECT error_type FROM runs WHERE kind = 'entrypoint'") == [("KeyError",)]
