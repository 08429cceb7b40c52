"""OpenAI's Realtime and Responses over a WebSocket, of `websockets` or aiohttp. Each response is an attempt."""

from collections.abc import Callable
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from everycall.formats.endpoints import Endpoint, provider_at, recognise
from everycall.formats.exchange import WRONG_SHAPE, Json, decode_object
from everycall.formats.framing import as_event
from everycall.integrations.http.unobserved import notice
from everycall.recorder.hooks import BROKEN, LEFT, READ, Attempt, argument, first_argument, guarded, origin_here, watch

RECORDED_PATHS = ("/realtime", "/responses")
OTHER_MODEL_PATHS = ("BidiGenerateContent", "BidiGenerateContentConstrained")
CLOSING = ("response.done", "response.completed", "response.incomplete", "response.failed")
AUDIO = ("input_audio_buffer.append", "response.output_audio.delta", "response.audio.delta")
# A session that never asks for a response must not grow without end.
MOST_ITEMS = 256

# None for a socket that leads to no model.
sessions: "WeakKeyDictionary[object, Session | None]" = WeakKeyDictionary()


class Session:
    def __init__(self, endpoint: Endpoint, model: str | None) -> None:
        self._endpoint = endpoint
        self._settings: Json = {"model": model}
        self._transcriber: str | None = None
        self._items: dict[object, Json] = {}  # what the conversation has gained since the last request
        self._asked: list[tuple[object, Attempt]] = []  # with its stream's id
        self._answering: dict[object, Attempt] = {}  # by its stream's id, or else its own

    def sent(self, event: Json) -> None:
        if event["type"] == "response.create":
            request = event.get("response") or {name: value for name, value in event.items() if name != "type"}
            self._asked.append((event.get("stream_id"), self._begin(request)))
        elif event["type"] == "conversation.item.create":
            self._add(event["item"])
        elif event["type"] == "session.update":
            self._configure(event["session"])

    def received(self, event: Json) -> None:
        kind, key = event["type"], event.get("stream_id")
        if self._endpoint.format == "openai_realtime" and kind.startswith("response."):
            key = event.get("response_id") or (event.get("response") or {}).get("id")
        if kind in ("session.created", "session.updated"):
            self._configure(event["session"])
        elif kind == "input_audio_buffer.committed":
            self._add({"id": event["item_id"], "type": "message", "role": "user", "content": [{"type": "input_audio"}]})
        elif kind == "conversation.item.input_audio_transcription.completed":
            self._transcribed(event)
        elif kind == "response.created":
            # The server also answers unasked, as when the speaker pauses.
            self._answering[key] = self._take_asked(event.get("stream_id")) or self._begin({})
            self._answering[key].answered(200, {})
        elif kind == "error" and key not in self._answering and (refused := self._take_asked(key)) is not None:
            refused.answered(event["status"] if type(event.get("status")) is int else 400, {})
            refused.feed(msgspec.json.encode(event))
            refused.end(READ)
        if (attempt := self._answering.get(key)) is not None and kind.startswith(("response.", "error")):
            attempt.feed(as_event(event))
            if kind in CLOSING or kind == "error":
                self._answering.pop(key).end(READ)

    def end(self, ending: str) -> None:
        for attempt in (*self._answering.values(), *(attempt for _, attempt in self._asked)):
            attempt.end(ending)
        self._answering, self._asked = {}, []

    def __del__(self) -> None:
        guarded(self.end, LEFT)

    def _configure(self, session: Json) -> None:
        self._settings |= {name: session[name] for name in ("model", "instructions", "tools") if session.get(name)}
        audio = (session.get("audio") or {}).get("input") or {}
        if transcription := audio.get("transcription") or session.get("input_audio_transcription"):
            self._transcriber = transcription.get("model")

    def _add(self, item: Json) -> None:
        if len(self._items) < MOST_ITEMS:
            self._items[item.get("id") or len(self._items)] = item

    def _begin(self, request: Json) -> Attempt:
        items, self._items = list(self._items.values()), {}
        body = {**self._settings, "input": items, **request, "stream": True}
        self._settings["model"] = body["model"]
        return Attempt(origin_here(), self._endpoint, msgspec.json.encode(body), None)

    def _take_asked(self, stream: object) -> Attempt | None:
        found = next((entry for entry in self._asked if entry[0] == stream), None)
        return found and self._asked.pop(self._asked.index(found))[1]

    def _transcribed(self, event: Json) -> None:
        """Another model does that, and is billed apart."""
        request = {"model": self._transcriber, "input": [{"role": "user", "content": [{"type": "input_audio"}]}]}
        output = [
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": event["transcript"]}]}
        ]
        attempt = Attempt(origin_here(), self._endpoint, msgspec.json.encode(request), None)
        attempt.answered(200, {})
        attempt.feed(msgspec.json.encode({"status": "completed", "output": output, "usage": event.get("usage")}))
        attempt.end(READ)


def install() -> None:
    for layer in ("asyncio", "sync"):
        file, optional = f"/websockets/{layer}/connection.py", layer == "asyncio"  # which came with version 13
        watch(file, "Connection.send", started=_sends("message"), optional=optional)
        watch(file, "Connection.recv", returned=_received, raised=_cannot_receive, optional=optional)
        watch(file, "Connection.close", started=_closed, optional=optional)
    file, socket = "/aiohttp/client_ws.py", "ClientWebSocketResponse"
    watch(file, f"{socket}.send_str", started=_sends("data"))
    watch(file, f"{socket}.receive", returned=lambda frame, message: _received(frame, message.data))
    watch(file, f"{socket}.close", started=_closed)


def _session_of(socket: Any) -> Session | None:
    if socket not in sessions:
        sessions[socket] = None
        if (uri := getattr(getattr(socket, "protocol", None), "uri", None)) is not None:
            host, path, query = uri.host, uri.path, uri.query
        elif (url := getattr(getattr(socket, "_response", None), "url", None)) is not None:
            host, path, query = url.host, url.path, url.query_string
        else:  # a server's side
            return None
        fields = dict(pair.partition("=")[::2] for pair in query.split("&"))
        if path.endswith(RECORDED_PATHS) and (endpoint := recognise("POST", f"https://{host}{path}")) is not None:
            sessions[socket] = Session(endpoint, fields.get("model") or fields.get("deployment"))
        elif path.endswith(OTHER_MODEL_PATHS) or provider_at(host) is not None:
            notice("websocket")
    return sessions[socket]


def _passes(frame: FrameType, message: object, take: Any) -> None:
    if (session := _session_of(first_argument(frame))) is not None and isinstance(message, str | bytes):
        try:
            event = decode_object(message.encode(errors="replace") if isinstance(message, str) else message)
            is_model_event = type(event.get("type")) is str and event["type"] not in AUDIO
        except WRONG_SHAPE:  # another service may have the same path
            return
        if is_model_event:
            take(session, event)


def _sends(parameter: str) -> Callable[[FrameType, object], None]:
    return lambda frame, _: _passes(frame, argument(frame, parameter), Session.sent)


def _received(frame: FrameType, message: object) -> None:
    _passes(frame, message, Session.received)


def _cannot_receive(frame: FrameType, error: BaseException) -> None:
    """After a time limit or a cancellation the program may read on."""
    if type(error).__name__.startswith("ConnectionClosed") and (session := sessions.get(first_argument(frame))):
        session.end(BROKEN)


def _closed(frame: FrameType, _: object) -> None:
    if (session := sessions.get(first_argument(frame))) is not None:
        session.end(LEFT)
