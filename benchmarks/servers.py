"""The throughput that a trivial FastAPI handler loses to recording, beside OpenTelemetry's instrumentation.

    python benchmarks/servers.py [--rounds 5] [--requests 4000]

Each variant is a uvicorn process on loopback, and they take turns. Throughput is requests per second of the server's
whole-process CPU time, in the quietest round. OpenTelemetry exports in batches to a sink in this process.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import everycall

CONNECTIONS = 8
TURN = 400
APP = """
import os, sys, time
import uvicorn
from fastapi import FastAPI

app = FastAPI()
flush = lambda: None

@app.get("/items/{n}")
async def item(n: int):
    return {"n": n}

@app.get("/cpu")
async def cpu():
    flush()
    return {"n": time.process_time_ns()}

variant, descriptor, sink = sys.argv[1:]
if variant == "everycall":
    import everycall
    everycall.start()
    flush = everycall.flush
elif variant == "OpenTelemetry":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    os.environ["NO_PROXY"] = "127.0.0.1"
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sink)))
    FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)
    flush = provider.force_flush
uvicorn.run(app, fd=int(descriptor), loop="uvloop", http="httptools", log_level="error", timeout_keep_alive=600)
"""


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    received = 0

    def do_POST(self):
        Sink.received += len(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def ask(connections, path):
    """Send a request on each connection, and return the number in the last answer."""
    for connection in connections:
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: bench\r\nAccept: */*\r\n\r\n".encode())
    for connection in connections:
        answer = b""
        while not answer.endswith(b"}"):
            if not (piece := connection.recv(4096)):
                sys.exit("A server closed its connection.")
            answer += piece
    return int(answer.rpartition(b":")[2][:-1])


def lap(servers, requests):
    """Each server's CPU time for a request, in nanoseconds. Short turns give them the same share of any noise."""
    before = {name: ask(connections[:1], "/cpu") for name, connections in servers.items()}
    for first in range(0, requests, TURN):
        for connections in servers.values():
            for n in range(first, first + TURN, CONNECTIONS):
                ask(connections, f"/items/{n}")
    return {name: (ask(connections[:1], "/cpu") - before[name]) / requests for name, connections in servers.items()}


def start(stack, folder, variant, sink):
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    command = [sys.executable, "app.py", variant, str(listener.fileno()), sink]
    server = stack.enter_context(subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]))
    stack.callback(server.terminate)
    with listener:
        return [stack.enter_context(socket.create_connection(listener.getsockname())) for _ in range(CONNECTIONS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=4000)
    options = parser.parse_args()
    requests = max(options.requests // TURN, 1) * TURN
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Sink) as sink:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        Path(folder, "app.py").write_text(APP)
        with ExitStack() as stack:
            url = f"http://127.0.0.1:{sink.server_port}/v1/traces"
            servers = {name: start(stack, folder, name, url) for name in ("plain", "everycall", "OpenTelemetry")}
            laps = [lap(servers, requests) for _ in range(options.rounds)]
        sink.shutdown()
        sql = "SELECT count(*) AS runs FROM runs WHERE entrypoint = 'GET /items/{n}' AND value_state = 'complete'"
        recorded = everycall.query(sql, source=Path(folder, ".everycall")).rows[0]["runs"]
    best = min(laps, key=lambda each: sum(each.values()))
    lost = {name: 1 - best["plain"] / cost for name, cost in best.items()}
    print(f"{'':14}{'µs a request':>14}{'requests/s':>12}{'lost':>8}")
    for name, cost in best.items():
        print(f"{name:14}{cost / 1000:14.1f}{1e9 / cost:12,.0f}{lost[name]:8.1%}")
    print(f"everycall loses {lost['everycall'] / lost['OpenTelemetry']:.2f} of what OpenTelemetry does (target: 0.5).")
    print(
        f"{recorded:,} of {requests * options.rounds:,} requests recorded; {Sink.received:,} bytes of spans exported."
    )


if __name__ == "__main__":
    main()
