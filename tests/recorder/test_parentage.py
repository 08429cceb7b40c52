"""Tasks, threads and generators belong to the run and the context that spawned them."""

import pytest

LOOPS = {"asyncio": "asyncio.run", "uvloop": "uvloop.run"}
SPAWNS = {
    "create_task": "asyncio.create_task(work())",
    "ensure_future": "asyncio.ensure_future(work())",
    "loop.create_task": "loop.create_task(work())",
    "Task": "asyncio.Task(work())",
    "eager": "asyncio.Task(work(), loop=loop, eager_start=True)",
    "shared context": "asyncio.create_task(work(), context=shared)",
    "empty context": "asyncio.create_task(work(), context=contextvars.Context())",
    "Task with empty context": "asyncio.Task(work(), context=contextvars.Context())",
    "library coroutine": "asyncio.create_task(asyncio.wait_for(work(), 5))",
    "shield": "asyncio.shield(work())",
    "call_soon": "loop.call_soon(leaf)",
    "call_later": "loop.call_later(0.001, leaf)",
    "done callback": "asyncio.ensure_future(asyncio.sleep(0)).add_done_callback(leaf)",
    "to_thread": "await asyncio.to_thread(leaf)",
    "run_in_executor": "await loop.run_in_executor(None, leaf)",
    "Thread": "threading.Thread(target=leaf).start()",
    "Timer": "threading.Timer(0, leaf).start()",
    "anyio thread": "await anyio.to_thread.run_sync(leaf)",
    "TaskGroup": "async with asyncio.TaskGroup() as group: group.create_task(work())",
    "anyio group": "async with anyio.create_task_group() as group: group.start_soon(work)",
    "from another thread": "await asyncio.to_thread(asyncio.run_coroutine_threadsafe, work(), loop)",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_every_kind_of_spawn_goes_under_its_spawner(record, loop):
    spawners = "\n".join(f"async def spawn_{n}(loop):\n    {line}" for n, line in enumerate(SPAWNS.values()))
    run = record(f"""
import asyncio, contextvars, threading, anyio, anyio.to_thread, uvloop, everycall

shared = contextvars.copy_context()
finished = []

def leaf(_=None): finished.append(1)
async def work():
    await asyncio.sleep(0)
    finished.append(1)

{spawners}

@everycall.entrypoint
async def job():
    for n in range({len(SPAWNS)}):
        await globals()[f"spawn_{{n}}"](asyncio.get_running_loop())

async def main():
    for _ in range(2):
        await job()
    while len(finished) < {2 * len(SPAWNS)}:
        await asyncio.sleep(0.01)

{LOOPS[loop]}(main())
""")
    rows = run.sql("""SELECT split_part(path, ' > ', 2) AS spawner, edge_kind, depth, count(*) AS runs,
                             sum(calls_succeeded) AS calls
                      FROM calling_contexts WHERE fqn IN ('app.work', 'app.leaf') GROUP BY 1, 2, 3""")
    found = {spawner: rest for spawner, *rest in rows}
    assert {name: found.get(f"app.spawn_{n}") for n, name in enumerate(SPAWNS)} == {
        name: ["spawn", 2, 2, 2] for name in SPAWNS
    }
    assert run.sql("SELECT threads_total, structure_state FROM runs WHERE kind = 'entrypoint'") == 2 * [
        (len(SPAWNS) + 1, "complete")
    ]


def test_a_spawn_that_cannot_be_seen_goes_under_the_root_of_its_run(record):
    run = record("""
        import asyncio, functools, everycall

        async def work(): ...

        async def helper():
            await functools.partial(getattr(asyncio, "Ta" + "sk"))(work())

        @everycall.entrypoint
        async def job():
            await helper()
            await asyncio.create_task(helper())

        asyncio.run(job())
    """)
    assert run.sql("SELECT path, edge_kind, calls_started FROM calling_contexts WHERE fqn = 'app.work'") == [
        ("app.job > app.work", "spawn", 2)
    ]


def test_a_copied_context_run_in_place_is_a_plain_call(record):
    run = record("""
        import contextvars

        variable = contextvars.ContextVar("mine", default=0)

        def leaf(): variable.set(1)
        def job(): contextvars.copy_context().run(leaf)

        job()
        assert variable.get() == 0
    """)
    assert run.sql("SELECT edge_kind, depth FROM calling_contexts WHERE fqn = 'app.leaf'") == [("call", 3)]


def test_an_async_generator_closed_by_another_task_ends_once_in_its_own_run(record):
    run = record("""
        import asyncio, everycall

        def tidy(): ...
        def use(): ...

        async def numbers():
            try:
                while True:
                    yield 1
            finally:
                await asyncio.sleep(0)
                tidy()

        @everycall.entrypoint
        async def job():
            async for _ in numbers():
                use()
                break
            use()

        async def main():
            await job()
            await asyncio.sleep(0.05)

        asyncio.run(main())
    """)
    assert run.last.stderr == ""
    assert run.sql("""SELECT path, sum(calls_started) AS started, sum(calls_cancelled) AS cancelled
                      FROM calling_contexts WHERE path LIKE 'app.job >%' GROUP BY 1 ORDER BY 1""") == [
        ("app.job > app.numbers", 1, 1),
        ("app.job > app.numbers > app.tidy", 1, 0),
        ("app.job > app.use", 2, 0),
    ]


def test_a_pool_job_belongs_to_the_run_that_submitted_it(record):
    run = record("""
        import asyncio, concurrent.futures, everycall

        pool = concurrent.futures.ThreadPoolExecutor(1)

        def work(fail):
            assert not fail

        @everycall.entrypoint
        def first():
            pool.submit(work, False).result()
            pool.submit(work, True).exception()

        @everycall.entrypoint
        async def second():
            for _ in range(3):
                await asyncio.get_running_loop().run_in_executor(pool, work, False)

        first()
        asyncio.run(second())
    """)
    assert run.sql("""SELECT entrypoint, spawned, completed, errored, threads_total
                      FROM thread_edges JOIN runs USING (run_id) ORDER BY 1""") == [
        ("app.first", 2, 1, 1, 3),
        ("app.second", 3, 3, 0, 4),
    ]


def test_work_that_outlives_its_root_is_added_to_the_run(project):
    project.write("""
        import asyncio, sys, everycall

        def late(): ...

        async def background():
            await asyncio.to_thread(sys.stdin.readline)
            late()

        @everycall.entrypoint
        async def job():
            return asyncio.create_task(background())

        async def main():
            await (await job())
            await asyncio.to_thread(sys.stdin.readline)

        asyncio.run(main())
    """)
    process = project.spawn("run", "app.py")
    state = "SELECT status, structure_state, total_calls FROM runs WHERE kind = 'entrypoint'"
    duration = "SELECT duration_ns FROM runs WHERE kind = 'entrypoint'"
    project.wait_for(state, [("succeeded", "pending", 2)])
    before = project.sql(duration)
    print(file=process.stdin, flush=True)
    project.wait_for(state, [("succeeded", "complete", 3)])
    process.communicate("\n")
    assert (project.sql(state), project.sql(duration)) == ([("succeeded", "complete", 3)], before)


@pytest.mark.parametrize(
    "spawn",
    [
        "await asyncio.gather(*[nap() for _ in range(5)])",
        "async with asyncio.TaskGroup() as group: [group.create_task(nap()) for _ in range(5)]",
    ],
)
def test_five_sleepers_are_five_threads_side_by_side(record, spawn):
    run = record(f"""
        import asyncio, everycall

        async def nap():
            await asyncio.sleep(0.05)

        @everycall.entrypoint
        async def job():
            {spawn}

        asyncio.run(job())
    """)
    assert run.sql("SELECT spawned, completed, awaiting_ns > 5 * 49e6 AS waited FROM thread_edges") == [(5, 5, True)]
    assert run.sql("SELECT count(DISTINCT thread_id) FROM retained_threads WHERE parent_thread_id = run_id") == [(5,)]
    assert run.sql("SELECT direct_child_ns FROM calling_contexts WHERE fqn = 'app.job'") == [(0,)]


def test_greenlets_have_separate_stacks_and_a_guessed_spawner_is_reported(record):
    run = record("""
        from gevent import monkey; monkey.patch_all()
        import time, gevent, everycall

        def leaf(): time.sleep(0.01)
        def left(): leaf(); leaf()
        def right(): leaf(); leaf()

        @everycall.entrypoint
        def job():
            gevent.joinall([gevent.spawn(left), gevent.spawn(right)])

        job()
    """)
    assert run.sql("SELECT path, sum(calls_succeeded) FROM calling_contexts WHERE depth = 2 GROUP BY 1 ORDER BY 1")[
        :2
    ] == [
        ("app.job > app.left > app.leaf", 2),
        ("app.job > app.right > app.leaf", 2),
    ]
    assert run.sql("SELECT reason, count FROM evidence_issues") == [("greenlet_spawner_unknown", 2)]


def test_a_task_that_spawns_its_successor_forever_stays_bounded(record):
    run = record("""
        import asyncio

        async def relay(n, done):
            asyncio.create_task(relay(n - 1, done)) if n else done.set()

        async def main():
            done = asyncio.Event()
            await relay(5000, done)
            await done.wait()

        asyncio.run(main())
    """)
    assert run.sql("SELECT sum(calls_succeeded), max(depth) FROM calling_contexts WHERE fqn = 'app.relay'") == [
        (5001, 512)
    ]
    assert run.sql("SELECT sum(spawned) FROM thread_edges") == [(5001,)]


def test_fresh_threads_may_start_with_a_call_that_is_already_known(record):
    run = record("""
        import threading

        def work(): ...

        for _ in range(200):
            work()
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
    """)
    assert run.sql("SELECT edge_kind, calls_succeeded FROM calling_contexts WHERE fqn = 'app.work' ORDER BY 1") == [
        ("call", 200),
        ("spawn", 200),
    ]


def test_tasks_threads_and_generators_that_share_a_run_object_each_close_their_own(record):
    run = record("""
        import asyncio, contextlib, everycall

        shared = everycall.run("job")

        async def task(name, seconds):
            with contextlib.ExitStack() as stack:
                stack.enter_context(shared)
                everycall.tag(feature=name)
                await asyncio.sleep(seconds)
                if name == "bad":
                    raise ValueError

        def items(name):
            with shared:
                everycall.tag(feature=name)
                yield
                if name == "bad":
                    raise ValueError

        async def main():
            await asyncio.gather(task("bad", 0.01), task("good", 0.1), return_exceptions=True)

        asyncio.run(main())
        generators = [items("bad"), items("good")]
        for generator in generators * 2:
            with contextlib.suppress(ValueError):
                next(generator, None)
    """)
    assert run.sql("SELECT feature, status, count(*) FROM runs WHERE kind <> 'main' GROUP BY 1, 2 ORDER BY 1") == [
        ("bad", "failed", 2),
        ("good", "succeeded", 2),
    ]
