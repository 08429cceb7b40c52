"""What recording model requests costs: CPU beside other tools, disk for a conversation, and memory in an outage.

    python benchmarks/model_requests.py [cpu] [conversation] [outage] [--rounds N]

`cpu` installs the other tools in build/peers, which needs uv. Each runs in a process of its own, and exports to a
sink on this machine. They take turns at short batches, each ending in a flush, and a case's figure is the median of
what its batches cost over the unrecorded batch of the same round. What they print is in build/peer-logs.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from operator import sub
from pathlib import Path

import everycall

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = Path(__file__).with_name("model_requests_program.py")
PEERS = ROOT / "build" / "peers"
LOGS = ROOT / "build" / "peer-logs"
PACKAGES = (
    *("openai", "msgspec", "zstandard", "braintrust", "langfuse", "logfire"),
    *("openinference-instrumentation-openai", "opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http"),
)
TOOLS = ("nothing", "everycall", "braintrust", "openinference", "langfuse", "logfire")
# Messages, whether streamed, and requests in a batch.
CASES = {"small": (1, False, 60), "streamed": (1, True, 20), "history": (200, False, 20), "both": (200, True, 12)}
WORDS_IN_A_REPLY = 100
OUTAGE_REQUESTS = 100_000


@cache
def answer(streamed: bool) -> bytes:
    head = {"id": "chatcmpl-1", "created": 1, "model": "gpt-5"}
    usage = {"prompt_tokens": 100, "completion_tokens": WORDS_IN_A_REPLY, "total_tokens": 100 + WORDS_IN_A_REPLY}
    words = [f" word{number}" for number in range(WORDS_IN_A_REPLY)]
    if not streamed:
        choice = {"index": 0, "message": {"role": "assistant", "content": "".join(words)}, "finish_reason": "stop"}
        return whole(200, head | {"object": "chat.completion", "choices": [choice], "usage": usage})
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in words), {}]
    choices = [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"} for delta in deltas]
    events = [*(head | {"choices": [choice]} for choice in choices), head | {"choices": [], "usage": usage}]
    pieces = [f"data: {text}\n\n".encode() for text in (*map(json.dumps, events), "[DONE]")]
    body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (*pieces, b""))
    return b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n" + body


def whole(status: int, document: object) -> bytes:
    body = json.dumps(document).encode()
    return b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (
        status,
        len(body),
        body,
    )


class StandIn(BaseHTTPRequestHandler):
    """The provider, and every tool's service. Each tool has a server of its own."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    exported: Counter[int] = Counter()  # noqa: RUF012

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        tool = self.server.server_port
        if self.path == "/v1/chat/completions":
            self.wfile.write(answer(b'"stream":true' in body))
        elif self.path.startswith("/down/"):
            self.wfile.write(whole(503, {"error": {"message": "overloaded"}}))
        elif self.path.endswith("/traces"):
            self.exported[tool] += len(body)
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
        else:
            self.exported[tool] += len(body) * ("/logs" in self.path)
            url = f"http://{self.headers['host']}"
            named = {"id": "00000000-0000-0000-0000-000000000001", "name": "bench"}
            account = named | {"org_info": [named | {"api_url": url, "proxy_url": url}], "project": named}
            self.wfile.write(whole(200, account | {"project_name": "bench", "project_url": url}))

    do_GET = do_POST

    def log_message(self, *_: object) -> None:
        pass


@cache
def port_for(folder: Path) -> int:
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def launch(python: object, folder: Path, *arguments: object) -> subprocess.Popen[str]:
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").touch()
    shutil.copy(PROGRAM, folder / "app.py")
    environment = {"PATH": os.defpath, "HOME": str(folder), "PYTHONPATH": str(Path(everycall.__file__).parent.parent)}
    command = [str(python), "app.py", f"http://127.0.0.1:{port_for(folder)}", *map(str, arguments)]
    LOGS.mkdir(parents=True, exist_ok=True)
    with (LOGS / f"{folder.name}.log").open("w") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        return subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)


def cpu(folder: Path, rounds: int) -> None:
    python = PEERS / "bin" / "python"
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, PEERS], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", python, *PACKAGES], check=True)
    processes = {tool: launch(python, folder / tool, "batches", tool) for tool in TOOLS}
    print(f"{'added µs per request':22}{'(unrecorded)':>14}", *(f"{tool:>13}" for tool in TOOLS[1:]), " to the best")
    for case, (messages, streamed, requests) in CASES.items():
        taken: dict[str, list[float]] = {tool: [] for tool in TOOLS}
        for _ in range(rounds):
            for tool, process in processes.items():
                print(messages, int(streamed), requests, file=process.stdin, flush=True)
                taken[tool].append(float(process.stdout.readline()) / requests * 1e6)
        base = statistics.median(taken["nothing"])
        added = [statistics.median(map(sub, taken[tool], taken["nothing"])) for tool in TOOLS[1:]]
        print(f"{case:22}{base:14.0f}", *(f"{cost:13.0f}" for cost in added), f"{added[0] / min(added[1:]):12.2f}")
    for process in processes.values():
        process.communicate()
    sent = rounds * sum(requests for _, _, requests in CASES.values())
    kept = one_row(folder / "everycall", "SELECT count(*) FROM model_requests WHERE response_state = 'available'")
    assert kept == [sent], f"everycall kept {kept} of {sent} requests"
    for tool in TOOLS[2:]:
        assert StandIn.exported[port_for(folder / tool)] > 20 * sent, f"{tool} exported too little to be working"


def one_row(folder: Path, sql: str) -> list[object]:
    return list(everycall.query(sql, source=folder / ".everycall").rows[0].values())


def conversation(parent: Path) -> None:
    folder = parent / "conversation"
    sent = int(launch(sys.executable, folder, "conversation").communicate()[0])
    stored = sum(path.stat().st_size for path in (folder / ".everycall").rglob("*") if path.is_file())
    print(f"64 turns: {sent:,} bytes sent, {stored:,} stored, {sent / stored:.0f} times smaller")


def outage(folder: Path) -> None:
    peaks = {
        tool: launch(sys.executable, folder / tool, "outage", tool, count).communicate()[0].split()
        for tool, count in (("nothing", 1000), ("everycall", OUTAGE_REQUESTS))
    }
    over = ", ".join(f"{(int(peak) - int(peaks['nothing'][-1])) / 1024:.0f}" for peak in peaks["everycall"])
    counts = one_row(
        folder / "everycall",
        """SELECT sum(llm_calls) AS calls, sum(provider_errors) AS errors,
                  (SELECT count(*) FROM model_requests) AS kept FROM llm_usage""",
    )
    assert counts[:2] == [OUTAGE_REQUESTS] * 2, counts
    print(f"outage: {counts[1]:,} failures counted, {counts[2]:,} kept; peak MiB over the program's by fifths: {over}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["cpu", "conversation", "outage"])
    parser.add_argument("--rounds", type=int, default=31)
    arguments = parser.parse_args()
    parts = {"cpu": lambda folder: cpu(folder, arguments.rounds), "conversation": conversation, "outage": outage}
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
