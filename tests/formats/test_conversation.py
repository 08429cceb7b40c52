"""One reading of messages serves the pages and the exports, and drops no part."""

import json

import provider_formats
import pytest
from provider import Answer

from everycall.export.otlp import messages
from everycall.formats import conversation
from everycall.formats.endpoints import MODULES
from everycall.formats.tool_names import ToolNameScan
from everycall.web import chat

CALL = {"type": "tool_call", "id": None, "name": "f", "arguments": {"a": 1}}
RESULT = {"type": "tool_call_response", "id": None, "response": {"b": 2}}
SOUND = {"type": "blob", "modality": "audio", "mime_type": "audio/wav", "content": "aGk="}
PDF = {"type": "blob", "modality": "application", "mime_type": "application/pdf", "content": "aGk="}
THOUGHT = {"type": "reasoning", "content": "Hm"}
NEW = {"type": "hologram", "depth": 3}


def said(*blocks):
    return {"role": "user", "content": list(blocks)}


@pytest.mark.parametrize(
    ("message", "parts"),
    [
        ({"role": "assistant", "function_call": {"name": "f", "arguments": '{"a": 1}'}}, [CALL]),
        ({"role": "function", "name": "f", "content": {"b": 2}}, [RESULT]),
        (said({"type": "input_audio", "input_audio": {"format": "wav", "data": "aGk="}}), [SOUND]),
        (
            {"role": "assistant", "audio": {"data": "aGk=", "transcript": "Hi"}},
            [SOUND | {"mime_type": None}, {"type": "text", "content": "Hi"}],
        ),
        (said({"audio": {"format": "wav", "source": {"bytes": "aGk="}}}), [SOUND]),
        (said({"type": "input_file", "file_data": "data:application/pdf;base64,aGk="}), [PDF]),
        ({"parts": [{"function_call": {"name": "f", "args": {"a": 1}}}]}, [CALL]),
        ({"parts": [{"function_response": {"name": "f", "response": {"b": 2}}}]}, [RESULT]),
        ({"parts": [{"inline_data": {"mime_type": "audio/wav", "data": "aGk="}}]}, [SOUND]),
        (
            {"parts": [{"file_data": {"mime_type": "video/mp4", "file_uri": "gs://a/b"}}]},
            [{"type": "uri", "modality": "video", "uri": "gs://a/b"}],
        ),
        (
            {"type": "mcp_call", "name": "f", "arguments": '{"a": 1}', "output": {"b": 2}, "error": None},
            [CALL, RESULT],
        ),
        ({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]}, [THOUGHT]),
        ({"role": "assistant", "content": "Hi", "reasoning": "Hm"}, [THOUGHT, {"type": "text", "content": "Hi"}]),
        ({"type": "reasoning", "summary": "Hm"}, [THOUGHT]),
        ({"role": "user", "images": "aGk="}, [{"type": "other", "content": "aGk="}]),
        (said(NEW), [NEW]),
        (said({"type": "input_image", "file_id": "f"}), [{"type": "input_image", "file_id": "f"}]),
        ({"role": "assistant", "plan": "Look it up"}, [{"type": "other", "content": "Look it up"}]),
        ({"role": "assistant", "tool_calls": [NEW]}, [NEW]),
    ],
)
def test_a_trace_and_a_page_have_the_same_parts(message, parts):
    request = {"messages": [message]}
    [exported] = json.loads(messages.of_request(request)["gen_ai.input.messages"])
    [shown] = chat.sent(request)
    assert exported["parts"] == parts
    assert (shown.role, len(shown.parts)) == (exported["role"], len(parts))


def test_a_file_that_cannot_be_drawn_is_shown_with_its_name():
    block = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,aGk="}}
    remote = {"type": "image_url", "image_url": {"url": "https://site.test/a.png"}}
    [shown] = chat.sent({"messages": [said(block, remote)]})
    assert [(part.kind, part.value) for part in shown.parts] == [
        ("other", block),
        ("remote", "https://site.test/a.png"),
    ]


@pytest.mark.parametrize(
    "format", ["openai_chat", "openai_responses", "anthropic", "gemini", "ollama", "bedrock_converse"]
)
def test_the_summary_the_scan_and_the_messages_agree_on_tool_calls(format):
    reply, _ = getattr(provider_formats, format)({"model": "m", "messages": []}, Answer(), [("c", "f", {"a": 1})])
    [answer] = conversation.read_answers(reply)
    [call] = [part.tool for part in answer.parts if part.kind == "call"]
    assert MODULES[format].summarise(reply).tool_calls == [call]
    assert set(ToolNameScan({}).feed(json.dumps(reply).encode())) == {call.name} == {"f"}
