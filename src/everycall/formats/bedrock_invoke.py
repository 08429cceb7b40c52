"""Bedrock's InvokeModel, which carries each model family's own format."""

from collections.abc import Mapping

import msgspec

from everycall.formats import anthropic, bedrock_converse, exchange, openai_chat, parts
from everycall.formats.deltas import joined, merge
from everycall.formats.exchange import Json, Reply, Request, Tokens
from everycall.formats.parts import Answers, Layout

LAYOUT = Layout(
    routes={"POST /invoke": ("chat", None), "POST /invoke-with-response-stream": ("chat", None)},
    history=("prompt", "inputText"),
    streamed_text=("bytes",),
)
METRICS = "amazon-bedrock-invocationMetrics"
# Bedrock's own counts: the word for each in a header, and in a stream's metrics.
COUNTED = {
    "input": "input",
    "output": "output",
    "cache-read-input": "cacheReadInput",
    "cache-write-input": "cacheWriteInput",
}
# Where the plain text formats of Llama, Titan, Mistral and Cohere put their text and their reason for stopping.
TEXTS = ("generation", "outputText", "text", "completion")
LISTS = ("outputs", "results", "generations")
REASONS = ("stop_reason", "completionReason", "finish_reason")

locate = bedrock_converse.locate


def read_request(body: bytes) -> Request:
    keys = exchange.decode(body, dict[str, msgspec.Raw])
    if "anthropic_version" in keys:
        return anthropic.read_request(body)
    if not keys.keys().isdisjoint(("schemaVersion", "inferenceConfig", "toolConfig")):
        return bedrock_converse.read_request(body)
    return openai_chat.read_request(body)


def assemble(events: list[Json]) -> tuple[Json, bool]:
    metrics = events[-1].pop(METRICS, None)
    if events[0].get("type") == "message_start":
        document, closed = anthropic.assemble(events)
    elif "messageStart" in events[0]:
        document, closed = bedrock_converse.assemble(events)
    elif "choices" in events[0]:
        document, closed = openai_chat.assemble(events)
    else:
        document, closed = _assemble_text(events), False
    return (document | {METRICS: metrics}, True) if metrics else (document, closed)


def _assemble_text(events: list[Json]) -> Json:
    document: Json = {}
    for event in events:
        for key in LISTS:
            for piece in event.pop(key, ()):
                merge(document.setdefault(key, [{}])[0], piece, TEXTS)
        merge(document, event, TEXTS)
    finished: Json = joined(document)
    return finished


def summarise(document: Json) -> Reply:
    if document.get("type") == "message":
        reply = anthropic.summarise(document)
    elif "output" in document:
        reply = bedrock_converse.summarise(document)
    elif "choices" in document:
        reply = openai_chat.summarise(document)
    else:
        answer = next((document[key][0] for key in LISTS if document.get(key)), document)
        reply = Reply(finish_reason=next((answer[key] for key in REASONS if answer.get(key)), None))
    if reply.tokens.input_tokens is None and (metrics := document.get(METRICS)):
        reply.tokens = _tokens(*(metrics.get(f"{kind}TokenCount") for kind in COUNTED.values()))
    return reply


def find_answers(document: Json) -> Answers:
    listed = [answer for key in LISTS for answer in parts.choices(document, key, TEXTS, REASONS)]
    reason = next(filter(None, map(document.get, REASONS)), None)
    return listed or [((key,), reason) for key in TEXTS if type(document.get(key)) is str]


def header_tokens(headers: Mapping[str, str]) -> Tokens:
    """Bedrock's own counts, for a family whose reply has none that we read."""
    counts = (headers.get(f"x-amzn-bedrock-{side}-token-count", "") for side in COUNTED)
    return _tokens(*(int(count) if count.isdecimal() and len(count) < 16 else None for count in counts))


def _tokens(fresh: int | None, written: int | None, cached: int | None, stored: int | None) -> Tokens:
    return Tokens(exchange.total(fresh, cached, stored), written, cached, stored)
