"""Which call a request belongs to, its steps and retries, and the totals."""

from provider import Answer

CLIENT = """
        import httpx2
        client = httpx2.Client(verify=False)
"""
CALLS = "model_requests JOIN retained_calls USING (run_id, call_id)"


def test_the_llm_call_is_the_nearest_marked_function_else_the_nearest_call(converse):
    app = converse(
        CLIENT
        + """
        def send(text):
            text = text.upper()
            client.post(CHAT, json=ASK)

        @everycall.llm
        def summarise(document):
            send("a")
            send("b")
            return "short"

        summarise("long")
        send("c")
    """
    )
    assert app.sql(f"""SELECT fqn, step, args, args_taken_at, "return", retention_reasons
                       FROM {CALLS} ORDER BY model_requests.started_at""") == [
        ("app.summarise", 1, {"document": "long"}, "entry", "short", ["llm"]),
        ("app.summarise", 2, {"document": "long"}, "entry", "short", ["llm"]),
        ("app.send", 1, {"text": "c"}, "request", None, ["llm"]),
    ]


def test_a_request_in_a_librarys_own_task_or_thread_belongs_to_the_call_that_started_it(converse):
    app = converse(
        CLIENT
        + """
        from concurrent.futures import ThreadPoolExecutor
        pool, async_client = ThreadPoolExecutor(), httpx2.AsyncClient(verify=False)

        async def fan_out(topic):
            await asyncio.gather(*(async_client.post(CHAT, json=ASK) for _ in range(2)))

        def in_pool(topic):
            pool.submit(client.post, CHAT, json=ASK).result()

        def fire_and_forget():
            return asyncio.create_task(async_client.post(CHAT, json=ASK))

        @everycall.entrypoint
        async def main():
            await asyncio.gather(fan_out("x"), fan_out("y"))
            in_pool("z")
            await fire_and_forget()

        asyncio.run(main())
    """
    )
    assert app.sql(f"SELECT fqn, args['topic'] AS topic, step, attempt FROM {CALLS} ORDER BY 2, 3") == [
        *(("app.fan_out", topic, step, 1) for topic in "xy" for step in (1, 2)),
        ("app.in_pool", "z", 1, 1),
        ("app.main", None, 1, 1),
    ]
    assert app.sql(
        "SELECT fqn, llm_calls FROM llm_usage JOIN calling_contexts USING (run_id, node_id) ORDER BY 1, 2"
    ) == [
        ("app.fan_out", 4),
        ("app.fire_and_forget", 1),
        ("app.in_pool", 1),
    ]
    assert app.last.stderr == ""


def test_a_retry_is_the_same_body_after_a_failure(converse):
    app = converse(
        CLIENT
        + """
        def ask():
            for body in ASK, ASK | {"seed": 1}, ASK, ASK, STREAM, STREAM:
                client.post(CHAT, json=body)

        ask()
    """,
        *(Answer(status=500), Answer(), Answer(), Answer(), Answer(error_after=2), Answer()),
    )
    assert app.sql("SELECT step, attempt FROM model_requests ORDER BY started_at") == [
        *((1, 1), (2, 1), (1, 2), (3, 1), (4, 1), (4, 2))
    ]
    assert app.sql("SELECT llm_calls, retries, retry_tokens, input_tokens, token_state FROM runs") == [
        (4, 2, 224, 400, "available")
    ]


def test_equal_requests_that_fail_side_by_side_are_not_retries(converse):
    app = converse(
        """
        import httpx2

        async def ask():
            client = httpx2.AsyncClient(verify=False)
            await asyncio.gather(*(client.post(CHAT, json=ASK) for _ in range(3)))

        asyncio.run(ask())
        """,
        Answer(status=503, delay=0.3),
    )
    assert app.sql("SELECT llm_calls, retries, provider_errors, token_state FROM llm_usage") == [
        (3, 0, 3, "unavailable")
    ]


def test_only_a_decoding_error_after_an_answer_is_a_parse_error(converse):
    app = converse(
        CLIENT
        + """
        def ask(model, error):
            client.post(CHAT, json=ASK | {"model": model})
            try:
                json.loads("{") if error == "decode" else 1 / 0
            except Exception as cause:
                raise RuntimeError from cause

        for case in ("parse", "decode"), ("bug", "other"), ("down", "decode"):
            try:
                ask(*case)
            except RuntimeError:
                pass
    """,
        *(Answer(), Answer(), Answer(status=500)),
    )
    assert app.sql("SELECT model, parse_errors, provider_errors FROM llm_usage ORDER BY 1") == [
        ("bug", 0, 0),
        ("down", 0, 1),
        ("parse", 1, 0),
    ]


def test_a_request_is_visible_while_it_runs_and_cancelling_it_is_no_failure(converse):
    app = converse(
        """
        import httpx2

        async def ask():
            await httpx2.AsyncClient(verify=False).post(CHAT, json=ASK)

        @everycall.entrypoint
        async def main():
            task = asyncio.create_task(ask())
            await asyncio.sleep(0)
            everycall.flush()
            print(*everycall.query("SELECT status, request['model'] AS model FROM model_requests").rows[0].values())
            task.cancel()
            await asyncio.wait([task])
            everycall.dump()

        asyncio.run(main())
        """,
        Answer(delay=5),
    )
    assert app.last.stdout == "running m\n"
    assert app.sql(f"SELECT model_requests.status AS request, retained_calls.status FROM {CALLS}") == [
        ("cancelled", "cancelled")
    ]
    assert app.sql("SELECT provider_errors FROM llm_usage") == [(0,)]
    assert app.sql("SELECT fqn FROM tape_events WHERE event = 'model_request'") == [("app.ask",)]


def test_requests_with_no_project_code_above_them_get_one_warning(project, provider):
    project.write(
        """
        import os, httpx2
        for _ in range(2):
            httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={"model": "m", "messages": []})
        """
    )
    project.set(exclude="app")
    assert project.cli("run", "app.py").stderr.count("`include`") == 1
    assert project.sql("SELECT llm_calls FROM runs") == [(2,)]


def test_a_finished_attempt_can_be_recorded_after_the_fact(converse):
    app = converse("""
        import time
        from everycall.recorder.models.attempts import record_finished
        from everycall.recorder.models.origins import origin_here

        def ask():
            request, began = json.dumps(ASK).encode(), time.time_ns() - 10**9
            reply = {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 3}}
            assert record_finished(origin_here(), CHAT, request, None, b"", began, 2000)
            assert record_finished(origin_here(), CHAT, request, 200, json.dumps(reply).encode(), began + 10**8, 3000)
            assert not record_finished(origin_here(), URL + "/tokenize", request, 200, b"", began, 1)

        ask()
    """)
    assert app.sql(f"SELECT fqn, attempt, model_requests.duration_ns, input_tokens FROM {CALLS} ORDER BY 2") == [
        ("app.ask", 1, 2000, None),
        ("app.ask", 2, 3000, 3),
    ]


def test_totals_stay_exact_when_the_writer_cannot_keep_up(converse):
    app = converse("""
        import httpx2

        reply = json.dumps({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 3}}).encode()
        client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=reply)))
        large = client.build_request("POST", CHAT, json=ASK | {"user": "word " * 200_000})
        small = client.build_request("POST", CHAT, json=ASK)

        def flood():
            everycall.api.recording.writer.pause_for_fork()
            for request in [large] * 40 + [small] * 12_000:
                client.send(request)
            everycall.api.recording.writer.fork_is_over()

        flood()
        everycall.flush()
    """)
    [(calls, tokens, state)] = app.sql("SELECT llm_calls, input_tokens, evidence_state FROM runs")
    assert (calls, tokens, state) == (12_040, 36_120, "partial")
    assert app.sql("SELECT sum(requests), sum(input_tokens) FROM spend") == [(calls, tokens)]
    [(rows,)] = app.sql("SELECT count(*) FROM model_requests")
    assert app.sql("SELECT count FROM evidence_issues WHERE reason = 'records_dropped'") == [(calls - rows,)]


def test_requests_below_a_function_that_withholds_values_keep_their_tokens_alone(converse):
    app = converse(
        CLIENT
        + """
        async def ask():
            await httpx2.AsyncClient(verify=False).post(CHAT, json=ASK)

        @everycall.capture(inputs=False)
        def private():
            client.post(CHAT, json=ASK)
            asyncio.run(ask())

        @everycall.capture(output=False)
        def quiet():
            client.post(CHAT, json=STREAM)

        private()
        quiet()
        client.post(CHAT, json=ASK)
    """
    )
    rows = [
        row.values()
        for row in app.query("SELECT request, response, input_tokens FROM model_requests ORDER BY started_at").rows
    ]
    withheld = {"$unavailable": "not_captured"}
    assert [(request == withheld, response == withheld) for request, response, _ in rows] == [
        (True, True),
        (True, True),
        (False, True),
        (False, False),
    ]
    assert all(tokens for _, _, tokens in rows)


def test_work_that_a_withholding_function_leaves_for_later_is_withheld_too(converse):
    app = converse(
        CLIENT
        + """
        import fastapi
        from fastapi.responses import StreamingResponse
        from fastapi.testclient import TestClient

        def tokens():
            yield client.post(CHAT, json=ASK).text

        @everycall.capture(inputs=False)
        def generator():
            return tokens()

        @everycall.capture(inputs=False)
        def coroutine():
            return httpx2.AsyncClient(verify=False).post(CHAT, json=ASK)

        @everycall.capture(inputs=False)
        def response():
            return StreamingResponse(tokens())

        site = fastapi.FastAPI()

        @site.get("/helper")
        def helper():
            return response()

        @site.get("/handler")
        @everycall.capture(inputs=False)
        def handler(tasks: fastapi.BackgroundTasks):
            tasks.add_task(list, tokens())

        for make in (tokens, generator, generator, tokens):
            list(make())
        asyncio.run(coroutine())
        for path in ("/helper", "/handler"):
            TestClient(site).get(path)
    """
    )
    states = [state for (state,) in app.sql("SELECT request_state FROM model_requests ORDER BY started_at")]
    assert states == ["available", "not_captured", "not_captured", "available", *["not_captured"] * 3]
