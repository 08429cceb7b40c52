"""Ollama's own chat, generate and embed API."""

from everycall.formats import openai_chat
from everycall.formats.deltas import joined, merge
from everycall.formats.exchange import Endpoint, Json, Reply, Request, Tokens, decode
from everycall.formats.parts import Answers, Layout

LAYOUT = Layout(  # and the rest as in OpenAI's chat
    routes={
        "POST /api/chat": ("chat", b'"model" "messages"'),
        "POST /api/generate": ("completions", b'"model" "prompt"'),
        "POST /api/embed": ("embeddings", b'"model" "input"'),
        "POST /api/embeddings": ("embeddings", b'"model" "prompt"'),
    },
    instructions=("system",),
    settings=("options",),
    streamed_text=("content", "thinking", "response"),
    streamed_calls=("tool_calls",),
)
GROWING = frozenset({"content", "thinking", "response", "tool_calls", "logprobs"})
ANSWER_KEYS = ("message", "response", "embeddings", "embedding")


class Body(openai_chat.Body):
    stream: bool | None = True


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    return endpoint.provider in ("", "ollama")


def read_request(body: bytes) -> Request:
    return openai_chat.request_from(decode(body, Body))


def assemble(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {}
    for event in events:
        merge(document, event, GROWING)
    return joined(document), bool(document.get("done"))


def summarise(document: Json) -> Reply:
    if not any(key in document for key in ANSWER_KEYS):
        raise ValueError("no answer")
    return Reply(
        response_model=document.get("model"),
        finish_reason=document.get("done_reason"),
        tokens=Tokens(document.get("prompt_eval_count"), document.get("eval_count")),
        tool_calls=openai_chat.tool_calls(document.get("message") or {}),
    )


def find_answers(document: Json) -> Answers:
    # Bedrock words its errors as a "message" of text.
    keys = [key for key, kind in (("message", dict), ("response", str)) if type(document.get(key)) is kind]
    return [((key,), document.get("done_reason")) for key in keys]
