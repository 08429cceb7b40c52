import json
import random

import provider_formats
import pytest
from provider import Answer

from everycall.export.otlp import messages

PICTURE = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "aGk="}
CITY = {"city": "Oslo"}
# The same conversation as each provider takes it.
REQUESTS = {
    "openai_chat": {
        "max_completion_tokens": 9,
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Rain?"},
                    {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}},
                ],
            },
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [
                    {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": json.dumps(CITY)}}
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "dry"},
        ],
    },
    "openai_responses": {
        "max_output_tokens": 9,
        "instructions": "Be brief.",
        "input": [
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Rain?"},
                    {"type": "input_image", "image_url": "data:image/png;base64,aGk="},
                ],
            },
            {"type": "function_call", "id": "fc", "call_id": "c1", "name": "weather", "arguments": json.dumps(CITY)},
            {"type": "function_call_output", "call_id": "c1", "output": "dry"},
        ],
    },
    "anthropic": {
        "max_tokens": 9,
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Rain?"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}},
                ],
            },
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "weather", "input": CITY}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "dry"}]},
        ],
    },
    "gemini": {
        "generationConfig": {"maxOutputTokens": 9},
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"parts": [{"text": "Rain?"}, {"inlineData": {"mimeType": "image/png", "data": "aGk="}}]},
            {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "weather", "args": CITY}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "c1", "name": "weather", "response": "dry"}}]},
        ],
    },
    "bedrock_converse": {
        "inferenceConfig": {"maxTokens": 9},
        "system": [{"text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"text": "Rain?"}, {"image": {"format": "png", "source": {"bytes": "aGk="}}}]},
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "weather", "input": CITY}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": "dry"}}]},
        ],
    },
}


@pytest.mark.parametrize("provider", REQUESTS)
def test_every_providers_request_reads_the_same(provider):
    found = messages.of_request(REQUESTS[provider])
    turns = json.loads(found["gen_ai.input.messages"])
    assert json.loads(found.get("gen_ai.system_instructions", "[]")) + [p for turn in turns for p in turn["parts"]] == [
        {"type": "text", "content": "Be brief."},
        {"type": "text", "content": "Rain?"},
        PICTURE,
        {"type": "tool_call", "id": "c1", "name": "weather", "arguments": CITY},
        {"type": "tool_call_response", "id": "c1", "response": "dry"},
    ]
    assert [turn["role"] for turn in turns[-3:-1]] == ["user", "assistant"]
    assert found["gen_ai.request.max_tokens"] == 9


@pytest.mark.parametrize("provider", [*REQUESTS, "ollama"])
def test_every_providers_answer_reads_the_same(provider):
    body, _ = getattr(provider_formats, provider)(
        {"model": "m", "messages": []}, Answer("Hm."), [("c1", "weather", CITY)]
    )
    [answer] = json.loads(messages.of_response(body)["gen_ai.output.messages"])
    text, call = answer["parts"]
    assert (answer["role"], text) == ("assistant", {"type": "text", "content": "Hm."})
    assert (call["type"], call["name"], call["arguments"]) == ("tool_call", "weather", CITY)
    assert answer["finish_reason"] in ("tool_call", "stop")


def test_a_body_of_no_known_shape_goes_whole():
    assert messages.of_response({"error": "busy"}) == {"everycall.response": '{"error":"busy"}'}
    assert messages.of_request(["x"]) == {"everycall.request": '["x"]'}


def test_any_part_of_a_body_may_be_withheld_or_of_the_wrong_type():
    chance = random.Random(1)

    def spoiled(part):
        if chance.random() < 0.1:
            return chance.choice([{"$unavailable": "redacted"}, None, 10**30, [], {}, "text", [[1]], True])
        if isinstance(part, dict):
            return {key: spoiled(item) for key, item in part.items()}
        return [spoiled(item) for item in part] if isinstance(part, list) else part

    for _ in range(300):
        for provider, request in REQUESTS.items():
            response, _ = getattr(provider_formats, provider)({}, Answer(), [("c1", "weather", CITY)])
            found = messages.of_request(spoiled(request)) | messages.of_response(spoiled(response))
            for turn in json.loads(found.get("gen_ai.input.messages", "[]")):
                assert isinstance(turn["role"], str)
                assert all(isinstance(part["type"], str) for part in turn["parts"])
            assert all(type(value) in (str, int, float) for value in found.values())
