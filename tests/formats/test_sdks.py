"""The providers' own SDKs talk to the stand-in, and we read the same bytes to the same result."""

import json

import anthropic
import boto3
import botocore.config
import ollama
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials
from provider import Answer, Provider
from provider_formats import ERROR

from everycall.formats.endpoints import recognise
from everycall.formats.exchange import Tokens
from everycall.formats.reading import read_reply, read_request
from everycall.formats.tool_names import ToolNameScan

TEXT = Answer().text
TOOLS = [("weather", {"city": "Tromsø", "name": "not_a_tool"}), ("clock", {})]
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Provider(Answer(tools=TOOLS)) as provider:
        yield provider


def read(provider, ended_cleanly=True):
    seen = provider.exchanges[-1]
    endpoint = recognise("POST", provider.url + seen.path)
    assert endpoint.confirmed_by(seen.request)
    reply = read_reply(endpoint, seen.status, seen.headers, b"".join(seen.pieces), ended_cleanly)
    request = read_request(endpoint, seen.request)
    assert (request.problem, reply.problem) == (None, None)
    return endpoint, request, reply


def openai_client(url):
    return openai.OpenAI(base_url=url + "/v1", api_key="none", max_retries=0)


def gemini_client(url):
    return genai.Client(api_key="none", http_options={"base_url": url})


def vertex_client(url):
    options = {"base_url": url, "api_version": "v1"}
    return genai.Client(vertexai=True, project="p", location="l", credentials=Credentials("none"), http_options=options)


def bedrock_client(url):
    # Every credential is given, so that boto3 looks for none.
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    return boto3.client("bedrock-runtime", endpoint_url=url, config=config, **keys)


# Each of these asks through an SDK, and returns the text and the tool names that the SDK made of the reply.


def ask_chat(url, stream, client=openai_client):
    chat = client(url).chat.completions
    if stream:
        with chat.stream(model="m", messages=HELLO, stream_options={"include_usage": True}) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = chat.create(model="m", messages=HELLO).choices[0].message
    return message.content, [call.function.name for call in message.tool_calls]


def ask_azure(url, stream):
    options = {"api_key": "none", "api_version": "2024-10-21", "max_retries": 0}
    return ask_chat(url, stream, lambda url: openai.AzureOpenAI(azure_endpoint=url, **options))


def ask_responses(url, stream):
    responses = openai_client(url).responses
    options = {"model": "m", "input": "Hello", "tools": [{"type": "function", "name": "unused", "parameters": {}}]}
    if stream:
        with responses.stream(**options) as events:
            response = events.get_final_response()
    else:
        response = responses.create(**options)
    return response.output_text, [item.name for item in response.output[1:]]


def ask_anthropic(url, stream, client=anthropic.Anthropic, **keys):
    messages = client(base_url=url, max_retries=0, **keys or {"api_key": "none"}).messages
    if stream:
        with messages.stream(model="m", max_tokens=9, messages=HELLO) as events:
            message = events.get_final_message()
    else:
        message = messages.create(model="m", max_tokens=9, messages=HELLO)
    return message.content[0].text, [block.name for block in message.content[1:]]


def ask_anthropic_on_vertex(url, stream):
    return ask_anthropic(url, stream, anthropic.AnthropicVertex, region="l", project_id="p", access_token="none")


def ask_anthropic_on_bedrock(url, stream):
    keys = {"aws_access_key": "none", "aws_secret_key": "none", "aws_region": "us-east-1"}
    return ask_anthropic(url, stream, anthropic.AnthropicBedrock, **keys)


def ask_gemini(url, stream, client=gemini_client):
    with client(url) as connection:
        ask = connection.models.generate_content_stream if stream else connection.models.generate_content
        answer = ask(model="m", contents="Hello")
        parts = [part for chunk in (answer if stream else [answer]) for part in chunk.parts]
    return "".join(part.text or "" for part in parts), [p.function_call.name for p in parts if p.function_call]


def ask_vertex(url, stream):
    return ask_gemini(url, stream, vertex_client)


def ask_converse(url, stream):
    options = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
    if stream:
        pieces = [next(iter(event.values())) for event in bedrock_client(url).converse_stream(**options)["stream"]]
        blocks = [piece.get("start") or piece.get("delta") or {} for piece in pieces]
    else:
        blocks = bedrock_client(url).converse(**options)["output"]["message"]["content"]
    names = [block["toolUse"]["name"] for block in blocks if "name" in block.get("toolUse", {})]
    return "".join(block.get("text", "") for block in blocks), names


def ask_ollama(url, stream):
    answer = ollama.Client(url).chat("m", HELLO, stream=stream)
    messages = [chunk.message for chunk in (answer if stream else [answer])]
    names = [call.function.name for message in messages for call in message.tool_calls or ()]
    return "".join(message.content for message in messages), names


SDKS = {
    ask_chat: ("openai", Tokens(100, 12, 40, None, 5)),
    ask_azure: ("azure", Tokens(100, 12, 40, None, 5)),
    ask_responses: ("openai", Tokens(100, 12, 40, 0, 5)),
    ask_anthropic: ("anthropic", Tokens(100, 12, 40, 10, 5)),
    ask_anthropic_on_vertex: ("vertex", Tokens(100, 12, 40, 10, 5)),
    ask_anthropic_on_bedrock: ("bedrock", Tokens(100, 12, 40, 10, 5)),
    ask_gemini: ("gemini", Tokens(100, 12, 40, None, 5)),
    ask_vertex: ("vertex", Tokens(100, 12, 40, None, 5)),
    ask_converse: ("bedrock", Tokens(100, 12, 40, 10)),
    ask_ollama: ("ollama", Tokens(100, 12)),
}
each_sdk = pytest.mark.parametrize("ask", SDKS)


@each_sdk
def test_a_stream_reads_as_the_unstreamed_reply(provider, ask):
    documents = []
    for stream in (False, True):
        provider.calls_made = 0
        assert ask(provider.url, stream) == (TEXT, ["weather", "clock"])
        endpoint, request, reply = read(provider, ended_cleanly=not stream)
        assert (endpoint.provider, reply.tokens) == SDKS[ask]
        assert (request.model, request.streamed, reply.complete, reply.error) == ("m", stream, True, None)
        assert [(call.name, call.arguments) for call in reply.tool_calls] == TOOLS
        assert reply.finish_reason
        reply.document.pop("amazon-bedrock-invocationMetrics", None)
        documents.append(reply.document)
    assert documents[0] == documents[1]


@each_sdk
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("compressed", [False, True])
def test_tool_names_are_found_in_pieces_of_one_byte(provider, ask, stream, compressed):
    # boto3 asks for no compression.
    provider.play(Answer(tools=TOOLS, gzip=compressed and ask is not ask_converse))
    assert ask(provider.url, stream) == (TEXT, ["weather", "clock"])
    seen = provider.exchanges[-1]
    scan = ToolNameScan(seen.headers)
    assert {name for byte in b"".join(seen.pieces) for name in scan.feed(bytes([byte]))} == {"weather", "clock"}
    scan = ToolNameScan(seen.headers)
    assert {name for piece in seen.pieces for name in scan.feed(piece)} == {"weather", "clock"}
    assert read(provider)[2].tokens == SDKS[ask][1]


@each_sdk
@pytest.mark.parametrize(("fault", "error"), [("error_after", ERROR), ("cut_after", None)])
def test_a_broken_stream_keeps_its_text_so_far(provider, ask, fault, error):
    provider.play(Answer("a" * 60 + "z", **{fault: 6}))
    with pytest.raises(
        Exception, match=r"on purpose|incomplete chunked|prematurely|Connection error|response\.completed"
    ):
        ask(provider.url, True)
    reply = read(provider, ended_cleanly=fault == "error_after")[2]
    assert (reply.complete, reply.error, reply.finish_reason) == (False, error, None)
    assert "a" * 18 in json.dumps(reply.document)
    assert "az" not in json.dumps(reply.document)
    assert reply.tokens.output_tokens is None or ask in (ask_gemini, ask_vertex)


@each_sdk
def test_a_refusal_is_an_error_with_the_providers_words(provider, ask):
    provider.play(Answer(status=400))
    with pytest.raises(Exception, match=ERROR):
        ask(provider.url, False)
    reply = read(provider)[2]
    assert (reply.error, reply.tokens) == (ERROR, Tokens())


@pytest.mark.parametrize(
    ("embed", "tokens"),
    [
        (lambda url: openai_client(url).embeddings.create(model="embed", input="a").data[0].embedding, 100),
        (lambda url: ollama.Client(url).embed("embed", "a").embeddings[0], 100),
        (lambda url: (c := gemini_client(url)) and c.models.embed_content(model="embed", contents="a"), None),
        (lambda url: (c := vertex_client(url)) and c.models.embed_content(model="embed", contents="a"), 100),
    ],
)
def test_embeddings(provider, embed, tokens):
    assert "-0.25" in repr(embed(provider.url))
    endpoint, request, reply = read(provider)
    assert (endpoint.operation, request.model, request.streamed) == ("embeddings", "embed", False)
    assert (reply.complete, reply.tokens) == (True, Tokens(tokens))


@pytest.mark.parametrize("body", [{"prompt": "Hi"}, {"messages": HELLO}, {"messages": [], "inferenceConfig": {}}])
def test_other_model_families_on_bedrock(provider, body):
    client, arn = bedrock_client(provider.url), "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.m-v1:0"
    client.invoke_model(modelId=arn, body=json.dumps(body))["body"].read()
    whole = read(provider)
    list(client.invoke_model_with_response_stream(modelId=arn, body=json.dumps(body))["body"])
    for _, request, reply in (whole, read(provider)):
        assert (request.model, reply.complete, reply.finish_reason) == (arn, True, whole[2].finish_reason)
        assert (reply.tokens.input_tokens, reply.tokens.output_tokens) == (100, 12)
        assert TEXT in json.dumps(reply.document, ensure_ascii=False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_text_completions(provider):
    chunks = openai_client(provider.url).completions.create(model="m", prompt="Hi", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == TEXT
    endpoint, _, reply = read(provider)
    assert (endpoint.operation, reply.document["choices"][0]["text"], reply.tokens) == ("completions", TEXT, Tokens())
    assert "".join(chunk.response for chunk in ollama.Client(provider.url).generate("m", "Hi", stream=True)) == TEXT
    assert read(provider)[2].document["response"] == TEXT


def test_results_that_geminis_own_tool_loop_sends(provider):
    def weather(city: str) -> str:
        raise LookupError(city)

    provider.play(Answer(tools=[("weather", {"city": "Oslo"})]), Answer())
    with gemini_client(provider.url) as client:
        client.chats.create(model="m", config={"tools": [weather], "system_instruction": "Be brief"}).send_message("Hi")
    request = read(provider)[1]
    assert [(result.name, result.failed) for result in request.tool_results] == [("weather", True)]
    assert None not in (request.instructions_hash, request.tool_schema_version)
