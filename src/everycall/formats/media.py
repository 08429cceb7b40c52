"""Images, speech and transcription, as OpenAI and those who follow it serve them, and Google's Imagen."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from everycall.formats import exchange, unknown
from everycall.formats.exchange import Endpoint, Fields, Json, Reply, Request
from everycall.formats.parts import Answers, Layout, Part, media_at, part_at

LAYOUT = Layout(
    routes={
        **dict.fromkeys((f"POST /images/{verb}" for verb in ("generations", "edits", "variations")), ("image", None)),
        "POST /*:predict": ("image", None),
        "POST /audio/speech": ("speech", None),
        "POST /audio/transcriptions": ("transcription", None),
        "POST /audio/translations": ("transcription", None),
    },
    latest=("instances",),
    streamed_text=("b64_json", "audio", "audio_data", "delta", "text"),
)
IMAGE_KEYS = ("b64_json", "bytesBase64Encoded", "url")


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    if path[-1] == ":predict":
        endpoint.model = endpoint.id
        endpoint.provider = endpoint.provider or ("vertex" if "publishers" in path else "gemini")
        return endpoint.id.startswith("imagen")
    if not endpoint.provider and path[-3] != "v1":
        endpoint.needed_key = b"model"  # a photo album has edits too
    endpoint.provider = endpoint.provider or "openai"
    return True


def read_request(body: bytes) -> Request:
    if body.startswith(b"--"):
        request = read_request(form := _form(body))
        request.document = form
        return request
    fields = Fields(body)
    model, is_sse = fields["model"], fields["stream"] in (True, "true") or fields["stream_format"] == "sse"
    # These are billed by the character, and their replies say nothing of it.
    units = exchange.units(input_characters=str(model).startswith("tts-1") and len(fields["input"]))
    return Request(model=model, streamed=is_sse, units=units)


def _form(body: bytes) -> bytes:
    """A multipart body's fields, with each file's name in place of its bytes."""
    fields: list[tuple[str, Any]] = []
    for part in body.split(body[: body.index(b"\r\n")])[1:-1]:
        head, _, value = part.partition(b"\r\n\r\n")
        name, file = (head.partition(label)[2].partition(b'"')[0] for label in (b' name="', b' filename="'))
        text = (file or value[:-2]).decode(errors="replace")
        fields.append((name.decode(errors="replace"), {"filename": text} if file else text))
    return form_as_json(fields)


def form_as_json(fields: list[tuple[str, Any]]) -> bytes:
    """A name that ends in [] has a list."""
    found: Json = {}
    for name, value in fields:
        found[name] = [*found.get(name, ()), value] if name.endswith("[]") else value
    return msgspec.json.encode(found)


def read_raw(endpoint: Endpoint, headers: Mapping[str, str], body: bytes) -> Json | None:
    """Sound, plain text or subtitles as a document. None for JSON and events."""
    kind = headers.get("content-type", "").partition(";")[0]
    if not kind.startswith("audio/") and body.lstrip().startswith((b'{"', b"{\n", b"{ ", b"data:", b"event:", b": ")):
        return None
    if endpoint.operation == "speech":
        return {"audio_data": b2a_base64(body, newline=False).decode(), "content_type": kind}
    return {"text": body.decode(errors="replace")} if endpoint.operation == "transcription" else None


def assemble(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {}
    sound, text, closed = [], [], False
    for event in events:
        kind = event.pop("type")
        closed = kind.endswith((".completed", ".done"))
        if kind.endswith("audio.delta"):
            sound.append(a2b_base64(event.get("audio") or event["audio_data"]))
        elif kind.endswith("text.delta"):
            text.append(event.get("delta") or event.get("text") or "")
        elif closed:
            if "b64_json" in event:
                document.setdefault("data", []).append({"b64_json": event.pop("b64_json")})
            document |= event
    if sound:
        document["audio_data"] = b2a_base64(b"".join(sound), newline=False).decode()
    return {"text": "".join(text)} | document if text else document, closed


def summarise(document: Json) -> Reply:
    reply, usage = unknown.read_common(document), document.get("usage") or {}
    sent = usage.get("input_tokens_details") or usage.get("input_token_details") or {}
    made = usage.get("output_tokens_details") or {"image_tokens": "data" in document and reply.tokens.output_tokens}
    seconds = usage.get("seconds") or usage.get("prompt_audio_seconds") or document.get("duration")
    reply.units = exchange.units(
        input_image_tokens=sent.get("image_tokens"),
        input_audio_tokens=sent.get("audio_tokens"),
        output_image_tokens=made.get("image_tokens"),
        audio_seconds=seconds,
        input_audio_seconds=seconds,
    )
    reply.billed_usd = exchange.billed(usage)
    return reply


def find_answers(document: Json) -> Answers:
    key = "predictions" if "predictions" in document else "data"
    images = [index for index, item in enumerate(document.get(key, ())) if any(map(item.get, IMAGE_KEYS))]
    return [((), None)] if "audio_data" in document else [((key, index), None) for index in images]


def read_block(block: Json) -> Iterator[Part]:
    if "audio_data" in block:
        yield from media_at(block.get("content_type") or "audio", block, "audio_data")
    elif "type" not in block:
        for key in filter(block.get, IMAGE_KEYS):
            yield from media_at(block.get("mimeType", "image"), block, key)
        if "prompt" in block:
            yield part_at("text", block, "prompt")
