"""The batch jobs of Anthropic, Gemini, OpenAI and those who follow it. Each result is a reply in its own format."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from everycall.formats import anthropic, exchange, gemini, openai_chat, openai_responses, unknown
from everycall.formats.exchange import WRONG_SHAPE, Endpoint, Fields, Json, Reply, Request
from everycall.formats.parts import Layout

LAYOUT = Layout(
    routes={
        "POST /messages/batches": ("batch", b'"custom_id" "params"'),
        "GET /messages/batches/*/results": ("batch", None),
        "POST /batches": ("batch", b'"input_file_id" "endpoint"'),
        "POST /batch/jobs": ("batch", b'"input_files" "endpoint"'),
        "GET /files/*/content": ("batch", None),
        "POST /*:batchGenerateContent": ("batch", None),
        "POST /*:asyncBatchEmbedContent": ("batch", None),
        "GET /batches/*": ("batch", None),
        "GET /files/*:download": ("batch", None),
    }
)
# A result's format, by a key that only it has.
FORMATS: dict[str, Any] = {
    **dict.fromkeys(("choices", "data"), openai_chat),
    **dict.fromkeys(("candidates", "promptFeedback", "embedding"), gemini),
    "output": openai_responses,
    "stop_reason": anthropic,
}


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    is_geminis = path[-1].startswith(":") or (path[-2] == "batches" and endpoint.fetches)
    default = "gemini" if is_geminis else "anthropic" if "messages" in path else "openai"
    known, endpoint.provider = endpoint.provider, endpoint.provider or default
    if not endpoint.fetches:
        endpoint.model = endpoint.id or None
        return True
    if path[-1] == "content":  # Anthropic's files hold no results
        return known != "anthropic" if known else endpoint.id.startswith("file")
    return not is_geminis or (known in ("", "gemini") and "messages" not in path and "batch_" not in endpoint.id)


def read_request(body: bytes) -> Request:
    fields = Fields(body)
    if "requests" in fields.raw:
        first = exchange.decode(fields.raw["requests"], list[msgspec.Raw])[0]
        return Request(model=(Fields(first)["params"] or {}).get("model"))
    return Request(model=fields["model"])


def summarise(document: Json) -> Reply:
    """A job was taken in."""
    job = document.get("id") or document["name"].removeprefix("batches/")
    return Reply(response_id=job, finish_reason="queued", job="batch", is_under_way=True, is_a_request=False)


def read_fetched(endpoint: Endpoint, documents: Iterable[Json], is_stream: bool) -> Iterator[Reply]:
    for number, document in enumerate(documents):
        if "custom_id" in document or "key" in document:
            if not any(map(document.get, ("result", "response", "error", "status"))):
                return  # a file of requests
            yield _result(document, f"{endpoint.id} {document.get('custom_id', number)}", None)
        elif "name" in document and "metadata" in document:
            job = document["metadata"]
            for kind in ("inlinedResponses", "inlinedEmbedContentResponses"):
                for place, result in enumerate(job.get("output", {}).get(kind, {}).get("inlinedResponses", ())):
                    yield _result(result, f"{endpoint.id} {place}", job.get("model", "").removeprefix("models/"))
        else:
            return  # some other file


def _result(line: Json, key: str, model: str | None) -> Reply:
    outcome = line.get("result") or line.get("response") or {}
    document = outcome.get("message") or outcome.get("body") or outcome
    format = next((format for name, format in FORMATS.items() if name in document), None)
    reply: Reply
    if error := line.get("error") or line.get("status") or outcome.get("error") or document.get("error"):
        reply, document = Reply(), {"error": error}
    elif outcome.get("type") in ("canceled", "expired"):
        reply = Reply(finish_reason=outcome["type"], is_cancelled=True, is_a_request=False)
    else:
        try:
            reply = (format or unknown).summarise(document)
        except WRONG_SHAPE:
            reply = unknown.summarise(document)
            reply.problem = "a result is not in its format"
    reply.response_model = reply.response_model or model
    reply.job, reply.keys, reply.service_tier = "batch", [key], "batch"
    labels = {name: line[name] for name in ("custom_id", "key", "metadata") if name in line}
    return exchange.with_document(reply, document | labels)
