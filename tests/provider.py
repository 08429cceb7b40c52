"""A loopback stand-in for the model providers. It is no model: it plays back scripted answers in their wire formats.

    with Provider(Answer(tools=[("weather", {"city": "Oslo"})]), Answer("Sunny")) as provider:
        openai.OpenAI(base_url=provider.url + "/v1", api_key="none")

The path picks the format. Answers are played in order, and the last one repeats. An answer may also be a function
of the request's body. Whatever the format, one spends 100 input tokens (40 of them cached) and 12 output tokens
(5 of them reasoning), as far as that format can say so.
"""

import gzip
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import provider_formats


@dataclass
class Answer:
    text: str = "It is sunny in Tromsø."
    tools: list = field(default_factory=list)  # (name, arguments) pairs; ids run call_1, call_2... across the server
    status: int = 200
    usage: bool = True
    gzip: bool = False
    delay: float = 0  # seconds before the reply
    pause: float = 0  # seconds after each event of a stream
    error_after: int | None = None  # send the provider's error event after this many events
    cut_after: int | None = None  # drop the connection after this many events
    raw: bytes | None = None  # send these bytes in place of the format's


@dataclass
class Exchange:
    path: str
    request_headers: dict
    request: bytes
    status: int
    headers: dict
    pieces: list  # the reply's bytes, an event at a time


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"]))
        body = json.loads(request)
        answer, calls = self.server.next_answer(body)
        content_type, pieces, is_stream = provider_formats.render(self.path, body, answer, calls)
        headers = {"content-type": content_type, "retry-after-ms": "1"}
        if "/invoke" in self.path and answer.usage and not is_stream:
            headers |= {"x-amzn-bedrock-input-token-count": "100", "x-amzn-bedrock-output-token-count": "12"}
        pieces = (pieces if answer.raw is None else [answer.raw])[: answer.cut_after]
        if answer.gzip:
            headers["content-encoding"], pieces = "gzip", [gzip.compress(b"".join(pieces))]
        headers |= {"transfer-encoding": "chunked"} if is_stream else {"content-length": str(len(pieces[0]))}
        self.server.exchanges.append(Exchange(self.path, dict(self.headers), request, answer.status, headers, pieces))
        time.sleep(answer.delay)
        self.send_response(answer.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece) if is_stream else piece)
            time.sleep(answer.pause)
        if answer.cut_after is not None:
            self.close_connection = True
        elif is_stream:
            self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        with suppress(ConnectionError):  # some tests walk away from a stream
            super().handle()

    def log_message(self, *args):
        pass


class Provider(ThreadingHTTPServer):
    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.exchanges = []
        self.calls_made = 0
        self.lock = threading.Lock()
        self.play(*answers)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def play(self, *answers):
        self.answers = list(answers) or [Answer()]

    def next_answer(self, body):
        with self.lock:
            answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
            answer = answer(body) if callable(answer) else answer
            calls = [(f"call_{number}", *tool) for number, tool in enumerate(answer.tools, self.calls_made + 1)]
            self.calls_made += len(calls)
        return answer, calls

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
