"""The real SDKs, unchanged, against the stand-in."""

import pytest
from provider import Answer

WEATHER = Answer(tools=[("weather", {"city": "Oslo"})])
# Each defines `ask(stream)`, which asks, calls `weather` if told to, and sends the result back.
OPENAI = """
import openai
client = openai.{Async}OpenAI()
{async_}def ask(stream):
    messages = list(ASK["messages"])
    for _ in range(2):
        if stream:
            given = {{"model": "m", "messages": messages, "stream_options": STREAM["stream_options"]}}
            {async_}with client.chat.completions.stream(**given) as events:
                reply = {await_}events.get_final_completion()
        else:
            reply = {await_}client.chat.completions.create(model="m", messages=messages)
        for call in reply.choices[0].message.tool_calls or ():
            result = weather(**json.loads(call.function.arguments))
            messages += [{{"role": "assistant"}}, {{"role": "tool", "tool_call_id": call.id, "content": result}}]
"""
RESPONSES = """
import openai
client = openai.{Async}OpenAI()
{async_}def ask(stream):
    given = {{"input": "hello"}}
    for _ in range(2):
        reply = {await_}client.responses.create(model="m", stream=stream, **given)
        if stream:
            reply = [event {async_}for event in reply][-1].response
        for call in (item for item in reply.output if item.type == "function_call"):
            output = weather(**json.loads(call.arguments))
            result = {{"type": "function_call_output", "call_id": call.call_id, "output": output}}
            given = {{"input": [result], "previous_response_id": reply.id}}
"""
ANTHROPIC = """
import anthropic
client = anthropic.{Async}Anthropic()
{async_}def ask(stream):
    messages = list(ASK["messages"])
    for _ in range(2):
        if stream:
            {async_}with client.messages.stream(model="m", max_tokens=9, messages=messages) as events:
                reply = {await_}events.get_final_message()
        else:
            reply = {await_}client.messages.create(model="m", max_tokens=9, messages=messages)
        for call in (block for block in reply.content if block.type == "tool_use"):
            result = {{"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)}}
            messages += [{{"role": "assistant", "content": "."}}, {{"role": "user", "content": [result]}}]
"""
GEMINI = """
from google import genai
client = genai.Client(api_key="none", vertexai=False, http_options={{"base_url": URL}})
models = client.aio.models if "{Async}" else client.models
{async_}def ask(stream):
    given = {{"model": "m", "contents": "hello", "config": {{"tools": [weather]}}}}
    if stream:
        [_ {async_}for _ in {await_}models.generate_content_stream(**given)]
    else:
        {await_}models.generate_content(**given)
"""
BOTO3 = """
import boto3
client = boto3.client("bedrock-runtime", endpoint_url=URL)
def ask(stream):
    messages = [{{"role": "user", "content": [{{"text": "hello"}}]}}]
    for _ in range(2):
        if stream:
            events = client.converse_stream(modelId="m", messages=messages)["stream"]
            blocks = [event["contentBlockStart"]["start"] for event in events if "contentBlockStart" in event]
        else:
            blocks = client.converse(modelId="m", messages=messages)["output"]["message"]["content"]
        for call in (block["toolUse"] for block in blocks if "toolUse" in block):
            result = {{"toolResult": {{"toolUseId": call["toolUseId"], "content": [{{"text": weather("Oslo")}}]}}}}
            messages += [{{"role": "assistant", "content": [{{"text": "."}}]}}, {{"role": "user", "content": [result]}}]
"""
LITELLM = """
import litellm
litellm.telemetry = False
complete = litellm.acompletion if "{Async}" else litellm.completion
{async_}def ask(stream):
    messages = list(ASK["messages"])
    for _ in range(2):
        given = {{"stream": True, "stream_options": STREAM["stream_options"]}} if stream else {{}}
        reply = {await_}complete(model="openai/m", api_base=URL + "/v1", messages=messages, **given)
        if stream:
            reply = litellm.stream_chunk_builder([chunk {async_}for chunk in reply])
        for call in reply.choices[0].message.tool_calls or ():
            result = weather(**json.loads(call.function.arguments))
            messages += [reply.choices[0].message, {{"role": "tool", "tool_call_id": call.id, "content": result}}]
"""
SYNC, ASYNC = {"Async": "", "async_": "", "await_": ""}, {"Async": "Async", "async_": "async ", "await_": "await "}
PROGRAM = """
def weather(city: str):
    return "3 degrees"

@everycall.entrypoint
async def answer(stream):
    if asyncio.iscoroutine(result := ask(stream)):
        await result

async def main():
    await answer(False)
    await answer(True)

asyncio.run(main())
"""
SDKS = {
    "openai": (OPENAI, "openai", "openai"),
    "responses": (RESPONSES, "openai", "openai"),
    "anthropic": (ANTHROPIC, "anthropic", "anthropic"),
    "gemini": (GEMINI, "gemini", "google-genai-sdk"),
    "boto3": (BOTO3, "bedrock", "boto3"),
    "litellm": (LITELLM, "openai", None),
}


@pytest.mark.parametrize("sdk", SDKS)
def test_a_tool_loop_gives_its_calls_tools_and_tokens(converse, provider, sdk):
    source, provider_name, library = SDKS[sdk]
    app = converse("".join(source.format(**mode) + PROGRAM for mode in (SYNC, ASYNC)), *[WEATHER, Answer()] * 4)
    assert len(provider.exchanges) == 8
    assert app.sql("""SELECT fqn, provider, model, step, streamed, model_requests.status, first_token_ns > 0 AS timed
                      FROM model_requests JOIN retained_calls USING (run_id, call_id)
                      ORDER BY model_requests.started_at""") == [
        ("app.ask", provider_name, "m", step, streamed, "succeeded", streamed or None)
        for streamed in (False, True) * 2
        for step in (1, 2)
    ]
    assert app.sql("""SELECT name, tool_calls.status, tool_calls.args, "return",
                             value_text(result) LIKE '%3 degrees%' AS sent
                      FROM tool_calls JOIN retained_calls USING (run_id, call_id)""") == 4 * [
        ("weather", "succeeded", {"city": "Oslo"}, "3 degrees", True)
    ]
    assert app.sql("""SELECT llm_calls, tool_calls, input_tokens, cached_input_tokens, output_tokens, evidence_state
                      FROM runs WHERE kind <> 'main'""") == 4 * [(2, 1, 200, 80, 24, "ready")]
    assert app.sql("SELECT reason FROM evidence_issues") == []
    if library:
        assert app.sql("SELECT DISTINCT split_part(client_library, ' ', 1) FROM model_requests") == [(library,)]


def test_the_sdks_retries_are_attempts_and_their_backoff_is_not_latency(converse):
    app = converse(
        """
        import openai, time
        openai.OpenAI._calculate_retry_timeout = lambda *_, **__: 0.3
        list(openai.OpenAI().chat.completions.create(**STREAM))
        """,
        *(Answer(status=429), Answer(status=500), Answer()),
    )
    rows = app.sql("""SELECT step, attempt, http_status, epoch_us(started_at) * 1000 AS began, duration_ns
                      FROM model_requests ORDER BY 2""")
    assert [row[:3] for row in rows] == [(1, 1, 429), (1, 2, 500), (1, 3, 200)]
    assert rows[1][3] - (rows[0][3] + rows[0][4]) > 290e6
    assert app.sql("SELECT llm_calls, retries, provider_errors, token_state FROM llm_usage") == [(1, 2, 2, "available")]


def test_a_stream_that_is_left_has_its_text_so_far_and_one_with_no_usage_has_none(converse):
    app = converse(
        """
        import gc, openai
        create = openai.OpenAI().chat.completions.create

        def leave(how):
            stream = create(**STREAM)
            next(chunk for chunk in stream if chunk.choices[0].delta.content)
            if how == "close":
                stream.close()

        leave("close"), leave("drop"), gc.collect()
        list(create(**ASK, stream=True))
        """,
        *(Answer(pause=0.3), Answer(pause=0.3), Answer()),
    )
    rows = app.sql("""SELECT status, input_tokens, response['choices'][0]['message']['content'] AS text
                      FROM model_requests ORDER BY started_at""")
    assert [row[:2] for row in rows] == [("cancelled", None), ("cancelled", None), ("succeeded", None)]
    assert all(0 < len(text) < len(Answer().text) for _, _, text in rows[:2])


def test_the_program_and_the_provider_see_the_same_as_without_recording(converse, provider):
    app = converse("""
        import boto3, openai
        raw = openai.OpenAI().chat.completions.with_raw_response.create(**ASK)
        print(type(raw), sorted(vars(raw.http_response)), raw.content)
        stream = openai.OpenAI().chat.completions.create(**STREAM)
        print(type(stream), sorted(vars(stream.response)), [chunk.to_json() for chunk in stream])
        body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": ASK["messages"]})
        reply = boto3.client("bedrock-runtime", endpoint_url=URL).invoke_model(modelId="anthropic.m", body=body)
        print(type(reply["body"]), reply["body"].read())
    """)
    recorded = app.last.stdout
    assert app.call("python", "app.py").stdout == recorded
    sent = [(each.path, list(each.request_headers), each.request) for each in provider.exchanges]
    assert sent[:3] == sent[3:]
    assert app.sql("SELECT status, input_tokens FROM model_requests") == [("succeeded", 100)] * 3


def test_langchain_with_another_tracer_is_recorded_once(converse):
    app = converse("""
        from langchain_core.tracers.context import collect_runs
        from langchain_openai import ChatOpenAI

        everycall.start()
        with collect_runs() as tracer:
            ChatOpenAI(model="m").invoke("hello")
        assert len(tracer.traced_runs) == 1
    """)
    assert app.sql("SELECT llm_calls, input_tokens, (SELECT count(*) FROM model_requests) AS kept FROM runs") == [
        (1, 100, 1)
    ]
