"""Run a command against a stand-in for OpenAI's chat API on 127.0.0.1: python stand_in.py COMMAND...

It is no model. Its replies are scripted for the demo, and its token counts are a quarter of the characters.
"""

import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tool_call(name, **arguments):
    call = {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"content": None, "tool_calls": [call]}


def support_turn(last):
    if last["role"] == "user":
        return tool_call("find_order", order_id="1042")
    found = json.loads(last["content"])
    if "arrives" not in found:
        return tool_call("track_parcel", parcel=found["parcel"])
    return {"content": f"Your kettle arrives on {found['arrives']}."}


def reply_to(request):
    last = request["messages"][-1]
    name = last["content"].split()[-1]
    if name == "Bo":
        return 503, {"error": {"message": "The stand-in always fails for Bo."}}
    if name == "Cy":
        time.sleep(1.1)
    message = support_turn(last) if "tools" in request else {"content": f"Glad to have you with us, {name}!"}
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    read, written = len(json.dumps(request)) // 4, len(json.dumps(message)) // 4
    return 200, {
        "id": f"reply-{time.time_ns()}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, document = reply_to(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after-ms", "20")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/v1"
    environment = os.environ | {"OPENAI_BASE_URL": address, "OPENAI_API_KEY": "none", "no_proxy": "127.0.0.1"}
    sys.exit(subprocess.call(sys.argv[1:], env=environment))
