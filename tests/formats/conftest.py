import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length") or 0))
        replies = self.server.replies[f"{self.command} {self.path.partition('?')[0]}"]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        kind, body = reply if isinstance(reply, tuple) else ("application/json", json.dumps(reply).encode())
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *args):
        pass


@pytest.fixture
def serve(project):
    """`serve("POST /path", *replies)` plays documents or (content type, bytes) at $URL. The last repeats."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        project.env.update(URL=url, NO_PROXY="127.0.0.1", OPENAI_BASE_URL=f"{url}/v1", ANTHROPIC_BASE_URL=url)
        project.env.update(OPENAI_API_KEY="none", ANTHROPIC_API_KEY="none")
        yield lambda route, *replies: server.replies.update({route: list(replies)})
        server.shutdown()
