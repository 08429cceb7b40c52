"""OpenAI's Realtime API. A request is put together from a session's events, in the shape of the responses API's."""

from everycall.formats import openai_responses
from everycall.formats.exchange import Json, Reply, Tokens
from everycall.formats.parts import Layout

LAYOUT = Layout(routes={"POST /realtime": ("chat", b'"model"')})
read_request = openai_responses.read_request
# The text of a spoken answer grows as a written one's does.
TRANSCRIPT_DELTAS = ("response.output_audio_transcript.delta", "response.audio_transcript.delta", "response.text.delta")


def assemble(events: list[Json]) -> tuple[Json, bool]:
    for event in events:
        if event["type"] == "response.done":
            response = event["response"]
            error = (response.get("status_details") or {}).get("error")
            return response | ({"error": error} if error else {}), True
        if event["type"] in TRANSCRIPT_DELTAS:
            event["type"] = "response.output_text.delta"
    return openai_responses.assemble(events)


def summarise(document: Json) -> Reply:
    reply, usage = openai_responses.summarise(document | {"usage": None}), document.get("usage") or {}
    sent, made = usage.get("input_token_details") or {}, usage.get("output_token_details") or {}
    reply.tokens = Tokens(usage.get("input_tokens"), usage.get("output_tokens"), sent.get("cached_tokens"))
    kinds = {
        "input_{}_tokens": sent,
        "cache_{}_read_tokens": sent.get("cached_tokens_details"),
        "output_{}_tokens": made,
    }
    reply.units = {
        name.format(medium): count
        for name, counts in kinds.items()
        for medium in ("text", "audio", "image")
        if (count := (counts or {}).get(f"{medium}_tokens"))
    }
    if usage.get("seconds"):
        reply.units["input_audio_seconds"] = usage["seconds"]
    reply.finish_reason = (document.get("status_details") or {}).get("reason") or reply.finish_reason
    return reply
