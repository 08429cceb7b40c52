"""What a burst, a dropped error or generated code took is given back."""

import sys

import pytest

CALLS = "SELECT sum(calls_started) FROM calling_contexts WHERE fqn = :fqn"


def test_dropped_errors_hold_little_and_the_latest_keeps_its_arguments(record):
    run = record(
        """
        import tracemalloc

        def parse(text):
            text = text.strip()
            raise ValueError("bad")

        tracemalloc.start()
        errors = []
        for n in range(4000):
            try:
                parse(str(n) + "x" * 16_000)
            except ValueError as error:
                errors.append(error)
        del errors
        print(tracemalloc.get_traced_memory()[0] >> 20)
        parse(" last" + "y" * 1000)
        """,
        exit_code=1,
    )
    assert int(run.last.stdout) < 10
    promoted = "SELECT args['text'] FROM retained_calls WHERE fqn = 'app.parse' AND args_taken_at = 'end'"
    assert run.sql(promoted) == [(" last" + "y" * 1000,)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_of_a_burst_of_open_calls_is_given_back(project):
    project.write("""
        import pathlib, everycall

        def mebibytes():
            everycall.flush()
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) >> 8

        def items():
            yield

        everycall.start(tape_size="64KiB")
        survivor = items()
        for _ in range(2):
            held = [items() for _ in range(200_000)]
            for generator in held:
                next(generator)
            next(survivor, None)
            peak = mebibytes()
            for generator in held:
                next(generator, None)
            print(peak - mebibytes())
    """)
    assert all(int(line) > 30 for line in project.call("python", "app.py").stdout.split()), project.last
    ended = "SELECT sum(calls_succeeded) FROM calling_contexts WHERE fqn = 'app.items'"
    assert project.sql(ended) == [(400_001,)]


def test_generated_functions_are_counted_and_then_freed(record):
    run = record("""
        import gc, weakref, everycall

        codes = []
        for n in range(300):
            names = {"__name__": "generated"}
            exec(f"def tool_{n % 3}(): yield {n}", names)
            function = everycall.tool(names.pop(f"tool_{n % 3}"))
            codes.append(weakref.ref(function.__code__))
            next(function())
        del function
        gc.collect()
        print(sum(code() is not None for code in codes))
    """)
    assert run.last.stdout == "0\n"
    assert [run.sql(CALLS, fqn=f"generated.tool_{n}") for n in range(3)] == [[(100,)]] * 3


def test_a_context_with_very_many_children_counts_each_once(record):
    run = record("""
        import everycall

        names = {"__name__": "generated"}
        exec("".join(f"def tool_{n}(): ...\\n" for n in range(300)), names)
        tools = [everycall.capture(names[f"tool_{n}"]) for n in range(300)]
        for tool in tools + tools[::-1] + tools:
            tool()
    """)
    rows = "SELECT calls_started, count(*) FROM calling_contexts WHERE fqn LIKE 'generated.%' GROUP BY 1"
    assert run.sql(rows) == [(3, 300)]
