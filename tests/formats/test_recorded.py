"""The providers' SDKs use the APIs that the stand-in does not speak, and the record says what happened."""

import base64
import json

import pytest

from everycall.export.otlp import messages
from everycall.web import chat

TOKENS = {"input_tokens": 100, "output_tokens": 7}
CHAT_TOKENS = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
ARGUMENTS = '{"city": "Oslo"}'
TOTALS = """SELECT sum(llm_calls) AS requests, sum(input_tokens) AS sent, sum(output_tokens) AS written,
                   sum(requests_without_usage) AS unknown FROM runs"""
TOOLS = (
    "SELECT name, status, args['city'] AS city, call_id IS NOT NULL AS linked FROM tool_calls ORDER BY started_at, name"
)
ISSUES = "SELECT reason FROM evidence_issues"
WEATHER = """
    import os

    def weather(city):
        return "Sunny"
"""
GEMINI = """
    from google import genai

    client = genai.Client(api_key="none", http_options={"base_url": os.environ["URL"], "api_version": "v1"})
"""


def sse(*events, name=None):
    named = ((f"event: {event.pop('@', None) or event.get(name, 'message')}\n", json.dumps(event)) for event in events)
    return "text/event-stream", "".join(f"{head}data: {data}\n\n" for head, data in named).encode()


def lines(*documents):
    return "application/octet-stream", "".join(json.dumps(each) + "\n" for each in documents).encode()


def text(words):
    return [{"type": "text", "text": words}]


def said(app):
    """Each request's messages and then its answers, as a trace has them. A page must have as many."""
    found = []
    sql = "SELECT request, response FROM model_requests ORDER BY started_at, model_request_id"
    for row in app.sql(sql):
        request, response = (json.loads(body) if isinstance(body, str) else body for body in row)
        sent = json.loads(messages.of_request(request).get("gen_ai.input.messages", "[]"))
        answers = json.loads(messages.of_response(response).get("gen_ai.output.messages", "[]"))
        assert [len(each.parts) for each in chat.answered(response)] == [len(each["parts"]) for each in answers]
        found.append([(each["role"], *map(gist, each["parts"])) for each in sent + answers])
    return found


def gist(part):
    kind = part["type"]
    return part["content"] if kind == "text" else f"{part['name']}()" if kind == "tool_call" else kind


def test_a_request_to_an_unknown_endpoint_is_kept_and_warned_of_once(record, serve):
    serve("POST /ponder", {"musing": "Hm", "usage": TOKENS})
    app = record("""
        import os, httpx

        for body in {"model": "acme", "prompt": "Hi"}, {"model": "acme", "prompt": "Ho"}, {"model": "Focus"}:
            httpx.post(os.environ["URL"] + "/ponder", json=body)
    """)
    assert app.last.stderr.count("does not know") == 1
    assert app.sql("SELECT operation, response['musing'] FROM model_requests") == [("unknown", "Hm")] * 2
    assert app.sql(TOTALS) == [(2, 200, 14, 0)]
    assert app.sql("SELECT reason, count FROM evidence_issues") == [("unknown_format", 2)]


def test_cohere(record, serve):
    usage = {"billed_units": TOKENS, "tokens": {"input_tokens": 900, "output_tokens": 9}}
    call = {"id": "t1", "type": "function", "function": {"name": "weather", "arguments": ""}}
    pieces = [
        ("message-start", {"role": "assistant", "content": [], "tool_plan": "", "tool_calls": []}),
        ("tool-plan-delta", {"tool_plan": "Look"}),
        ("tool-call-start", {"tool_calls": call}),
        *(("tool-call-delta", {"tool_calls": {"function": {"arguments": part}}}) for part in ('{"city"', ':"Oslo"}')),
    ]
    end = {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": usage}}
    answer = {"role": "assistant", "content": text("Warm")}
    serve(
        "POST /v2/chat",
        sse(*({"type": kind, "index": 0, "delta": {"message": piece}} for kind, piece in pieces), end),
        {"id": "c", "finish_reason": "COMPLETE", "message": answer, "usage": usage},
    )
    old = {"text": "Warm", "finish_reason": "COMPLETE", "meta": usage}
    serve(
        "POST /v1/chat",
        old | {"text": "", "tool_calls": [{"name": "weather", "parameters": {"city": "Oslo"}}]},
        lines(
            {"event_type": "text-generation", "text": "Warm"},
            {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": old},
        ),
    )
    serve("POST /v2/embed", {"id": "e", "embeddings": {"float": [[1]]}, "meta": {"billed_units": {"input_tokens": 3}}})
    serve("POST /v2/rerank", {"results": [], "meta": {"billed_units": {"search_units": 1}}})
    app = record(
        WEATHER
        + """
    import cohere

    new, old = (kind("none", base_url=os.environ["URL"]) for kind in (cohere.ClientV2, cohere.Client))
    list(new.chat_stream(model="m", messages=[{"role": "user", "content": "Hi"}]))
    new.chat(model="m", messages=[{"role": "tool", "tool_call_id": "t1", "content": weather("Oslo")}])
    [call] = old.chat(model="m", message="Hi", chat_history=[{"role": "CHATBOT", "message": "Yes?"}]).tool_calls
    list(old.chat_stream(model="m", message="", tool_results=[{"call": call, "outputs": [{"a": weather("Oslo")}]}]))
    new.embed(model="m", texts=["Hi"], input_type="search_query")
    new.rerank(model="m", query="Hi", documents=["Ho"])
    """
    )
    assert app.sql("SELECT operation, status, streamed, input_tokens FROM model_requests ORDER BY started_at") == [
        *(("chat", "succeeded", streamed, 100) for streamed in (True, False, False, True)),
        ("embeddings", "succeeded", False, 3),
        ("rerank", "succeeded", False, None),
    ]
    assert app.sql(TOOLS) == [("weather", "succeeded", "Oslo", True)] * 2
    answered = [("tool", "tool_call_response"), ("assistant", "Warm")]
    assert said(app)[:4] == [
        [("user", "Hi"), ("assistant", "reasoning", "weather()")],
        answered,
        [("assistant", "Yes?"), ("user", "Hi"), ("assistant", "weather()")],
        answered,
    ]
    assert app.sql(ISSUES) == []


def test_gemini_interactions(record, serve):
    usage = {"total_input_tokens": 100, "total_output_tokens": 5, "total_thought_tokens": 2}
    head = {"id": "i1", "model": "m", "status": "requires_action", "usage": usage}
    call = {"type": "function_call", "id": "t1", "name": "weather", "arguments": {}}
    steps = [
        ({"type": "thought"}, [{"type": "thought_summary", "content": text("Hm")[0]}]),
        ({"type": "model_output"}, [*text("One "), *text("moment")]),
        (call, [{"type": "arguments_delta", "arguments": part} for part in ('{"city"', ':"Oslo"}')]),
    ]
    events = [{"event_type": "interaction.created", "interaction": {"id": "i1", "status": "in_progress"}}]
    for index, (step, deltas) in enumerate(steps):
        events.append({"event_type": "step.start", "index": index, "step": step})
        events += [{"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas]
    events.append({"event_type": "interaction.completed", "interaction": head})
    done = head | {"id": "i2", "status": "completed", "steps": [{"type": "model_output", "content": text("Warm")}]}
    serve("POST /v1/interactions", sse(*events, name="event_type"), {"id": "i2", "status": "in_progress"})
    serve("GET /v1/interactions/i1", head)
    serve("GET /v1/interactions/i2", done)
    app = record(
        WEATHER
        + GEMINI
        + """
    list(client.interactions.create(model="m", input="Hi", stream=True))
    result = {"type": "function_result", "call_id": "t1", "result": weather("Oslo")}
    client.interactions.create(model="m", input=[result], previous_interaction_id="i1", background=True)
    for name in "i1", "i2", "i2":
        client.interactions.get(name)
    """
    )
    assert app.sql(TOTALS) == [(2, 200, 14, 0)]
    assert app.sql(TOOLS) == [("weather", "succeeded", "Oslo", True)]
    assert said(app) == [
        [("user", "Hi"), ("assistant", "reasoning", "One moment", "weather()")],
        [("tool", "tool_call_response"), ("assistant", "Warm")],
    ]
    assert app.sql("SELECT count(previous_model_request_id) AS a, count(first_token_ns) FROM model_requests") == [
        (1, 1)
    ]


def test_mistral_conversations(record, serve):
    call = {"type": "function.call.delta", "id": "f", "tool_call_id": "t1", "name": "weather", "output_index": 1}
    thought = {"type": "thinking", "thinking": text("Hm")}
    events = [
        {"type": "conversation.response.started", "conversation_id": "c1"},
        *(
            {"type": "message.output.delta", "id": "o", "role": "assistant", "model": "m", "content": piece}
            for piece in (thought, "One ", "moment")
        ),
        *(call | {"arguments": part} for part in ('{"city"', ':"Oslo"}')),
        {"type": "conversation.response.done", "usage": CHAT_TOKENS},
    ]
    serve("POST /v1/conversations", sse(*events, name="type"))
    output = {"type": "message.output", "role": "assistant", "model": "m", "content": "Warm"}
    serve("POST /v1/conversations/c1", {"conversation_id": "c1", "outputs": [output], "usage": CHAT_TOKENS})
    app = record(
        WEATHER
        + """
    from mistralai.client import Mistral

    client = Mistral(api_key="none", server_url=os.environ["URL"])
    list(client.beta.conversations.start_stream(model="m", inputs="Hi"))
    client.beta.conversations.append(conversation_id="c1", inputs=[{"tool_call_id": "t1", "result": weather("Oslo")}])
    """
    )
    assert (
        app.sql("SELECT provider, model, status, output_tokens FROM model_requests")
        == [("mistral", "m", "succeeded", 7)] * 2
    )
    assert app.sql(TOOLS) == [("weather", "succeeded", "Oslo", True)]
    assert said(app) == [
        [("user", "Hi"), ("assistant", "reasoning", "One moment", "weather()")],
        [("tool", "tool_call_response"), ("assistant", "Warm")],
    ]


def assistants_run(status, **more):
    return {"id": "run_1", "object": "thread.run", "thread_id": "thread_1", "model": "m", "status": status, **more}


@pytest.mark.parametrize("streamed", [False, True])
def test_an_assistants_run_is_one_request(record, serve, streamed):
    calls = [{"id": "t1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}]
    asking = assistants_run("requires_action", required_action={"submit_tool_outputs": {"tool_calls": calls}})
    queued, done = assistants_run("queued"), assistants_run("completed", usage=CHAT_TOKENS)
    content = {"type": "text", "text": {"value": "Warm"}}
    message = {"id": "msg_1", "object": "thread.message", "run_id": "run_1", "role": "assistant", "content": [content]}
    answer = [
        message | {"@": "thread.message.created", "content": []},
        {"id": "msg_1", "object": "thread.message.delta", "delta": {"content": [content | {"index": 0}]}},
        done | {"@": "thread.run.completed"},
    ]
    thread = "/v1/threads/thread_1"
    serve(f"POST {thread}/messages", message | {"id": "msg_0", "role": "user"})
    serve(f"POST {thread}/runs", sse(asking | {"@": "thread.run.requires_action"}) if streamed else queued)
    serve(f"POST {thread}/runs/run_1/submit_tool_outputs", sse(*answer, name="object") if streamed else queued)
    serve(f"GET {thread}/runs/run_1", *([done] if streamed else [queued, asking, done]))
    serve(f"GET {thread}/messages", {"object": "list", "data": [message]})
    app = record(
        WEATHER
        + f"""
    import openai

    threads, where = openai.OpenAI().beta.threads, dict(thread_id="thread_1")

    def submit(**how):
        return threads.runs.submit_tool_outputs(
            "run_1", tool_outputs=[dict(tool_call_id="t1", output=weather("Oslo"))], **where, **how
        )

    threads.messages.create(role="user", content="Hi", **where)
    if {streamed}:
        for event in threads.runs.create(assistant_id="asst_1", stream=True, **where):
            list(submit(stream=True))  # while the first stream is still open
    else:
        threads.runs.create_and_poll(assistant_id="asst_1", poll_interval_ms=1, **where)
        submit()
    for _ in range(2):
        threads.runs.retrieve("run_1", **where)
        threads.messages.list(**where)
    """
    )
    assert app.sql(TOTALS) == [(1, 100, 7, 0)]
    assert app.sql("SELECT model FROM llm_usage WHERE llm_calls > 0") == [("m",)]
    assert app.sql(TOOLS) == [("weather", "succeeded", "Oslo", True)]
    assert app.sql("SELECT result FROM tool_calls") == [("Sunny",)]
    assert [message for request in said(app) for message in request] == [
        ("user", "Hi"),
        ("assistant", "weather()"),
        ("tool", "tool_call_response"),
        ("assistant", "Warm"),
    ]
    assert app.sql(ISSUES) == []


def test_each_model_request_of_an_anthropic_session_is_counted_once(record, serve):
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 0, "output_tokens": 7}
    start, end = {"type": "span.model_request_start"}, {"type": "span.model_request_end", "model_usage": usage}
    events = [
        *(start, {"type": "agent.custom_tool_use", "name": "weather", "input": {"city": "Oslo"}}, end),
        {"type": "user.custom_tool_result", "custom_tool_use_id": "e1", "content": text("Sunny")},
        *(start, {"type": "agent.message", "content": text("Warm")}, end),
        {"type": "session.status_idle", "stop_reason": {"type": "end_turn"}},
    ]
    events = [event | {"id": f"e{number}"} for number, event in enumerate(events)]
    serve("POST /v1/sessions", {"type": "session", "id": "sesn_1", "agent": {"model": {"id": "m"}}})
    serve("POST /v1/sessions/sesn_1/events", {"data": []})
    serve("GET /v1/sessions/sesn_1/events/stream", sse(*events, name="type"))
    serve("GET /v1/sessions/sesn_1/events", {"data": events})
    app = record(
        WEATHER
        + f"""
    import anthropic

    sessions = anthropic.Anthropic().beta.sessions
    session = sessions.create(agent="agent_1", environment_id="env_1")
    with sessions.events.stream(session.id) as stream:
        sessions.events.send(session.id, events=[dict(type="user.message", content={text("Hi")})])
        for event in stream:
            if event.type == "agent.custom_tool_use":
                weather(**event.input)
    sessions.events.list(session.id)
    """
    )
    assert app.sql(TOTALS) == [(2, 200, 14, 0)]
    assert app.sql("SELECT model, cached_input_tokens FROM llm_usage WHERE llm_calls > 0") == [("m", 80)]
    assert app.sql(TOOLS) == [("weather", "succeeded", "Oslo", True)]
    assert sorted(said(app)) == [
        [("assistant", "Warm")],
        [("assistant", "weather()", "tool_call_response")],
        [("user", "Hi")],
    ]
    assert app.sql(ISSUES) == []


def test_a_batchs_results_are_counted_once_at_the_batch_tier(record, serve, project):
    claude = {"model": "a", "content": text("Warm"), "stop_reason": "end_turn", "usage": TOKENS}
    results = "/v1/messages/batches/b1/results"
    job = {"id": "b1", "processing_status": "ended", "results_url": project.env["URL"] + results}
    serve("POST /v1/messages/batches", job)
    serve("GET /v1/messages/batches/b1", job)
    failed = {"type": "errored", "error": {"type": "error", "error": {"message": "too long"}}}
    outcomes = {"type": "succeeded", "message": claude}, failed, {"type": "expired"}
    serve(f"GET {results}", lines(*({"custom_id": str(n), "result": each} for n, each in enumerate(outcomes))))
    gpt = {"model": "o", "choices": [{"message": {"role": "assistant", "content": "Warm"}}], "usage": CHAT_TOKENS}
    serve("POST /v1/batches", {"id": "batch_1"})
    serve("GET /v1/files/file-in/content", lines({"custom_id": "0", "body": {"model": "o"}}))
    serve("GET /v1/files/file-out/content", lines(*({"custom_id": n, "response": {"body": gpt}} for n in "01")))
    gemini = {"candidates": [{"content": {"parts": [{"text": "Warm"}]}}], "modelVersion": "g"}
    gemini["usageMetadata"] = {"promptTokenCount": 100, "candidatesTokenCount": 7}
    output = {"inlinedResponses": {"inlinedResponses": [{"response": gemini}]}}
    serve("POST /v1/models/g:batchGenerateContent", {"name": "batches/b2"})
    serve("GET /v1/batches/b2", {"name": "batches/b2", "metadata": {"output": output}})
    serve("GET /v1/files/out:download", lines({"key": "0", "response": gemini}))
    app = record(
        WEATHER
        + GEMINI
        + """
    import anthropic, openai

    batches, gpt = anthropic.Anthropic().messages.batches, openai.OpenAI()
    batches.create(requests=[dict(custom_id="0", params=dict(model="a", max_tokens=9, messages=[]))])
    gpt.batches.create(input_file_id="file-in", endpoint="/v1/chat/completions", completion_window="24h")
    client.batches.create(model="g", src=[{"contents": "Hi"}])
    for _ in range(2):
        list(batches.results("b1"))
        gpt.files.content("file-in"), gpt.files.content("file-out")
        client.batches.get(name="batches/b2"), client.files.download(file="files/out")
    """
    )
    sql = "SELECT provider, model, service_tier FROM model_requests WHERE output_tokens = 7 ORDER BY 1"
    assert app.sql(sql) == [
        ("anthropic", "a", "batch"),
        *[("gemini", "g", "batch")] * 2,
        *[("openai", "o", "batch")] * 2,
    ]
    assert app.sql(TOTALS)[0][:3] == (6, 500, 35)
    sql = "SELECT status, finish_reason FROM model_requests WHERE output_tokens IS NULL ORDER BY 1"
    assert app.sql(sql) == [("cancelled", "expired"), ("provider_error", None), *[("succeeded", "queued")] * 3]
    assert said(app).count([("assistant", "Warm")]) == 5
    assert app.sql(ISSUES) == []


def test_a_large_batch_is_counted_once_and_costs_half(record, serve):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    body = {"model": "gpt-4o", "choices": [], "usage": usage}
    serve("POST /v1/chat/completions", body)
    serve("GET /v1/files/file-1/content", lines(*({"custom_id": n, "response": {"body": body}} for n in range(3000))))
    serve("GET /v1/files/file-2/content", ("video/mp4", b"\0\0\0 ftyp"))
    app = record("""
        import os, requests

        requests.post(os.environ["URL"] + "/v1/chat/completions", json={"model": "gpt-4o"})
        for name in "file-1", "file-2", "file-1":
            requests.get(f"{os.environ['URL']}/v1/files/{name}/content")
    """)
    [(full,)] = app.sql("SELECT cost_usd FROM model_requests WHERE operation = 'chat'")
    assert app.sql("SELECT sum(requests) AS n, sum(cost_usd) FROM spend") == [(3001, pytest.approx(full * 1501))]
    assert app.sql(ISSUES) == []


def background(status, **more):
    return {"id": "resp_1", "model": "m", "background": True, "status": status, "output": [], **more}


ANSWER = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Warm"}]}
FINISHED = background("completed", output=[ANSWER], usage=TOKENS)
ASK = "import openai; responses = openai.OpenAI().responses; responses.create(model='m', input='Hi', background=True)\n"


@pytest.mark.parametrize(
    ("last", "status"),
    [
        (FINISHED, "succeeded"),
        (sse({"type": "response.completed", "response": FINISHED}), "succeeded"),
        (FINISHED | {"status": "failed", "error": {"message": "busy"}}, "provider_error"),
        (FINISHED | {"status": "cancelled"}, "cancelled"),
    ],
)
def test_a_background_request_gets_the_answer_that_its_run_fetches(record, serve, last, status):
    serve("POST /v1/responses", background("queued"))
    serve("GET /v1/responses/resp_1", background("in_progress"), last)
    app = record(ASK + "for _ in range(3): responses.with_raw_response.retrieve('resp_1')")
    assert app.sql("SELECT status, output_tokens FROM model_requests") == [(status, 7)]
    assert said(app) == [[("user", "Hi"), ("assistant", "Warm")]]
    assert (app.sql(TOTALS), app.sql(ISSUES)) == ([(1, 100, 7, 0)], [])


def test_a_background_stream_that_is_left_and_resumed_is_one_request(record, serve):
    events = [{"type": "response.created", "response": background("queued")}] * 2
    serve("POST /v1/responses", sse(*events))
    serve("GET /v1/responses/resp_1", sse({"type": "response.completed", "response": FINISHED}))
    app = record("""
        import asyncio, openai

        async def ask(responses):
            async with await responses.create(model="m", input="Hi", background=True, stream=True) as stream:
                await anext(stream)
            async for _ in await responses.retrieve("resp_1", stream=True, starting_after=0):
                pass

        asyncio.run(ask(openai.AsyncOpenAI().responses))
    """)
    assert app.sql("SELECT status, streamed, output_tokens FROM model_requests") == [("succeeded", True, 7)]
    assert app.sql(TOTALS) == [(1, 100, 7, 0)]


def test_a_background_answer_is_counted_by_the_first_process_that_fetches_it(record, serve):
    serve("POST /v1/responses", background("queued"))
    serve("GET /v1/responses/resp_1", FINISHED)
    serve("GET /v1/responses/resp_2", FINISHED | {"id": "resp_2", "background": False})
    app = record(ASK)
    assert app.sql("SELECT finish_reason, output_tokens FROM model_requests") == [("queued", None)]
    assert app.sql(ISSUES) == [("answer_not_fetched",)]
    for _ in range(2):
        record("import openai\nfor name in 'resp_1', 'resp_2': openai.OpenAI().responses.retrieve(name)")
    assert app.sql(TOTALS) == [(1, 100, 7, 0)]
    assert app.sql("SELECT sum(requests) AS n, sum(output_tokens) FROM spend") == [(1, 7)]


def test_images_speech_and_transcription(record, serve):
    picture, sound = (base64.b64encode(data).decode() for data in (b"\x89PNG\r\n\x1a\n", b"\0RIFF"))
    serve("POST /v1/images/generations", {"created": 1, "data": [{"b64_json": picture}], "usage": TOKENS})
    serve("POST /v1/images/edits", sse({"type": "image_edit.completed", "b64_json": picture, "usage": TOKENS}))
    serve(
        "POST /v1/audio/speech",
        ("audio/wav", b"\0RIFF"),
        sse({"type": "speech.audio.delta", "audio": sound}, {"type": "speech.audio.done", "usage": TOKENS}),
    )
    serve(
        "POST /v1/audio/transcriptions",
        {"text": "Warm", "usage": TOKENS},
        sse({"type": "transcript.text.delta", "delta": "Warm"}, {"type": "transcript.text.done", "usage": TOKENS}),
        ("text/plain", b"Warm"),
    )
    app = record("""
        import os, openai, requests

        client, file = openai.OpenAI(), ("a.bin", b"private")
        client.images.generate(model="draws", prompt="Hi")
        list(client.images.edit(model="edits", prompt="Hi", image=[file, file], stream=True))
        client.audio.speech.create(model="tts-1", input="Hi", voice="alloy")
        client.audio.speech.create(model="speaks", input="Hi", voice="alloy", stream_format="sse")
        client.audio.transcriptions.create(model="hears", file=file)
        list(client.audio.transcriptions.create(model="follows", file=file, stream=True))
        requests.post(os.environ["URL"] + "/v1/audio/transcriptions", data={"model": "plain"}, files={"file": file})
    """)
    assert app.sql("SELECT operation, model, streamed, output_tokens FROM model_requests ORDER BY started_at") == [
        ("image", "draws", False, 7),
        ("image", "edits", True, 7),
        ("speech", "tts-1", False, None),
        ("speech", "speaks", True, 7),
        ("transcription", "hears", False, 7),
        ("transcription", "follows", True, 7),
        ("transcription", "plain", False, None),
    ]
    assert app.sql("SELECT DISTINCT status FROM model_requests") == [("succeeded",)]
    assert said(app) == [[("user", "Hi"), ("assistant", "blob")]] * 4 + [[("assistant", "Warm")]] * 3
    assert app.sql(
        "SELECT DISTINCT request['file']['filename'] FROM model_requests WHERE operation = 'transcription'"
    ) == [("a.bin",)]
    assert app.sql(ISSUES) == []
