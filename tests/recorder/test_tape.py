"""The tape's dumps, their limits, and the raw stream."""

from collections import Counter, defaultdict


def test_a_dump_holds_every_kind_of_event_in_order(record):
    run = record("""
        import asyncio, everycall

        async def side():
            await asyncio.sleep(0)

        @everycall.entrypoint
        async def job():
            await asyncio.create_task(side())
            everycall.dump()

        asyncio.run(job())
    """)
    [(trigger, count)] = run.sql("SELECT trigger, event_count FROM tape_dumps")
    assert (trigger, [(count,)]) == ("manual", run.sql("SELECT count(*) FROM tape_events"))
    assert run.sql("SELECT fqn, event, status FROM tape_events WHERE fqn IN ('app.job', 'app.side') ORDER BY seq") == [
        ("app.job", "call_start", None),
        ("app.job", "suspend", "await"),
        ("app.side", "call_start", None),
        ("app.side", "spawn", None),
        ("app.side", "suspend", "await"),
        ("app.side", "resume", None),
        ("app.side", "call_end", "succeeded"),
        ("app.side", "thread_end", "succeeded"),
        ("app.job", "resume", None),
    ]
    assert run.sql("SELECT cardinality(tape_dump_ids) FROM retained_threads") == [(1,)]


def test_each_trigger_has_its_own_limit_and_what_it_refuses_is_counted(record):
    run = record(
        """
        import asyncio, contextlib, everycall

        @everycall.entrypoint
        def job(error): raise error

        for error in [ValueError] * 5 + [asyncio.CancelledError]:
            with contextlib.suppress(BaseException):
                job(error)
            everycall.dump()
        """,
        dump_interval=0,
        dumps_per_hour=2,
    )
    assert run.sql("SELECT trigger, count(*) FROM tape_dumps GROUP BY 1 ORDER BY 1") == [("error", 2), ("manual", 2)]
    assert run.sql("SELECT kind, sum(dumps_suppressed) FROM runs GROUP BY 1 ORDER BY 1") == [
        ("entrypoint", 3),
        ("main", 4),
    ]


def test_a_ring_that_no_longer_reaches_the_start_says_so(record):
    run = record("def leaf(): ...\nfor _ in range(5000): leaf()\n1 / 0\n", exit_code=1, tape_size="48000")
    assert run.sql("SELECT event_count, incomplete_reasons FROM tape_dumps") == [(2000, ["older_events_overwritten"])]


def test_the_dump_command_shows_where_a_live_process_is_stuck(project):
    project.write("""
        import threading

        def stuck():
            print(flush=True)
            threading.Event().wait()

        stuck()
    """)
    project.spawn("run", "app.py").stdout.readline()
    project.wait_for("SELECT status FROM runs", [("running",)])
    done = project.cli("dump")
    [(dump_id,)] = project.sql("SELECT dump_id FROM tape_dumps WHERE trigger = 'manual'")
    assert (done.returncode, dump_id in done.stdout) == (0, True)
    assert project.sql("SELECT event FROM tape_events WHERE fqn = 'app.stuck'") == [("call_start",)]


def test_the_dump_command_says_when_nothing_is_recording(record):
    done = record("pass").cli("dump")
    assert (done.returncode, "No process is recording" in done.stderr) == (1, True)


def test_the_aggregates_can_be_rebuilt_from_the_raw_stream(record):
    run = record(
        """
        import asyncio, contextlib, everycall

        def leaf(n):
            if n % 7 == 0:
                raise ValueError(n)

        def numbers():
            yield from range(3)

        async def step(n):
            for _ in numbers():
                with contextlib.suppress(ValueError):
                    leaf(n)
            await asyncio.sleep(0.001 * (n % 2) if n else 60)

        @everycall.entrypoint
        async def job():
            tasks = [asyncio.create_task(step(n)) for n in range(100)]
            await asyncio.gather(*tasks[1:])
            tasks[0].cancel()

        for _ in range(3):
            asyncio.run(job())
        """,
        raw="true",
        tape_size="32KiB",
    )
    events = run.sql("""SELECT run_id, node_id, call_id, event, status, at_ns FROM tape_events ORDER BY at_ns, seq""")
    counts, times, held_since = defaultdict(Counter), Counter(), {}
    for run_id, node_id, call_id, event, status, at in events:
        key = run_id, node_id
        counts[key][status if event == "call_end" else event] += 1
        times[key] += {"call_start": -at, "call_end": at}.get(event, 0)
        if (event, status) == ("suspend", "yield"):
            held_since[call_id] = at
        elif call_id in held_since:
            times[key] -= at - held_since.pop(call_id)
    rebuilt = {
        (*key, *(count[name] for name in ("call_start", "succeeded", "failed", "cancelled")), times[key])
        for key, count in counts.items()
    }
    assert len(events) > 5000
    assert rebuilt == set(
        run.sql("""SELECT run_id, node_id, calls_started, calls_succeeded, calls_errored, calls_cancelled, inclusive_ns
                   FROM calling_contexts""")
    )
