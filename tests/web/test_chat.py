"""Every provider's shape reads as the same chat."""

import random

import provider_formats
import pytest
from provider import Answer
from web.shop import PIXEL

from everycall.web import chat, values

ARGUMENTS = {"city": "Oslo"}
DATA_URL = f"data:image/png;base64,{PIXEL}"
REQUESTS = {
    "openai_chat": {
        "messages": [
            {"role": "developer", "content": "Be brief"},
            {
                "role": "user",
                "content": [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": DATA_URL}}],
            },
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "c", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "Sun"},
        ]
    },
    "openai_responses": {
        "instructions": "Be brief",
        "input": [
            {
                "role": "user",
                "content": [{"type": "input_text", "text": "Hi"}, {"type": "input_image", "image_url": DATA_URL}],
            },
            {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"city": "Oslo"}'},
            {"type": "function_call_output", "call_id": "c", "output": "Sun"},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief"}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image", "source": {"data": PIXEL}}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "weather", "input": ARGUMENTS}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Sun"}]},
        ],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief"}]},
        "contents": [
            {"parts": [{"text": "Hi"}, {"inlineData": {"mimeType": "image/png", "data": PIXEL}}]},
            {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": ARGUMENTS}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": "Sun"}}]},
        ],
    },
    "bedrock_converse": {
        "system": [{"text": "Be brief"}],
        "messages": [
            {"role": "user", "content": [{"text": "Hi"}, {"image": {"format": "png", "source": {"bytes": PIXEL}}}]},
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "weather", "input": ARGUMENTS}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "Sun"}]}}]},
        ],
    },
    "ollama": {
        "model": "llama",
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": "Hi", "images": [PIXEL]},
            {"role": "assistant", "tool_calls": [{"function": {"name": "weather", "arguments": ARGUMENTS}}]},
            {"role": "tool", "content": "Sun"},
        ],
    },
}


def leaves(node):
    return " ".join(map(leaves, node.children)) if node.children else node.text or node.kind


def read(messages, body):
    for message in messages:
        for part in message.parts:
            assert values.at_path(body, part.path) is part.value
            yield message.role, part.kind, part.name * (part.kind == "call"), leaves(part.node)


@pytest.mark.parametrize("format", REQUESTS)
def test_a_request_and_its_answer(format):
    request = REQUESTS[format]
    assert list(read(chat.sent(request), request)) == [
        ("system", "text", "", "Be brief"),
        ("user", "text", "", "Hi"),
        ("user", "other", "", "image"),
        ("assistant", "call", "weather", "Oslo"),
        ("tool", "result", "", "Sun"),
    ]
    response, _ = getattr(provider_formats, format)(request, Answer("Sunny"), [("c", "weather", ARGUMENTS)])
    assert list(read(chat.answered(response), response)) == [
        ("assistant", "text", "", "Sunny"),
        ("assistant", "call", "weather", "Oslo"),
    ]


@pytest.mark.parametrize("format", ["openai_chat", "llama", "ollama"])
def test_a_plain_completion(format):
    request = {"model": "m", "prompt": "Once"}
    response, _ = getattr(provider_formats, format)(request, Answer("upon"), [])
    assert list(read(chat.sent(request), request)) == [("user", "text", "", "Once")]
    assert list(read(chat.answered(response), response)) == [("assistant", "text", "", "upon")]


def test_any_part_of_a_body_may_be_anything():
    chance = random.Random(0)
    oddities = [None, 0, 7, "", "x", [], [None], [[]], {}, {"$unavailable": "redacted"}, {"$more": 1}, {"role": 3}]

    def spoiled(value):
        if chance.random() < 0.12:
            return chance.choice(oddities)
        if isinstance(value, dict):
            return {key: spoiled(item) for key, item in value.items()}
        return [spoiled(item) for item in value] if isinstance(value, list) else value

    parts = 0
    for format, request in list(REQUESTS.items()) * 200:
        response, _ = getattr(provider_formats, format)(request, Answer(), [("c", "weather", ARGUMENTS)])
        for reader, body in ((chat.sent, spoiled(request)), (chat.answered, spoiled(response))):
            parts += len(list(read(reader(body), body)))
    assert parts > 2000


def test_only_whole_raster_images_are_drawn():
    svg = "data:image/svg+xml;base64,PHN2Zz48L3N2Zz4="
    for text in (svg, PIXEL[:41], PIXEL[:40] + "[truncated]", "https://site.test/a.png"):
        assert values.tree(text).kind == "text"
