"""Record a real local model once through each API of Ollama and of llama.cpp's server, and check the rows.

It needs `ollama` and `llama-server` on PATH, and downloads a 270 MB model from Hugging Face. conda-forge has both;
install each in an environment of its own, since their copies of ggml clash.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

import everycall

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM = Path(__file__).with_name("programs") / "local_apis.py"
ROWS = """SELECT entrypoint, labels['expected'] AS expected, m.status, m.input_tokens, m.output_tokens, response
          FROM runs LEFT JOIN model_requests m USING (run_id) WHERE kind = 'entrypoint' ORDER BY runs.started_at"""


@contextmanager
def serving(command: list[str], folder: Path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "HOME": str(folder)}
    os.environ.update(variables, LLAMA_ARG_PORT=str(port), NO_PROXY="127.0.0.1")
    with ExitStack() as stack:
        log = stack.enter_context((folder / "server.log").open("w"))
        server = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(server.terminate)
        for _ in range(600):
            assert server.poll() is None, (folder / "server.log").read_text()
            try:
                if httpx.get(f"http://127.0.0.1:{port}/v1/models").is_success:
                    break
            except httpx.TransportError:
                pass
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"


def record(url: str, server: str) -> None:
    subprocess.run([sys.executable, "-m", "everycall", "run", "app.py", url, server], check=True)


def texts(value) -> list[str]:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for each in inner for text in texts(each)]


def main(folder: Path) -> bool:
    weights = snapshot_download(MODEL, local_dir=folder / "model", allow_patterns=["*.json", "*.safetensors"])
    os.chdir(folder)
    Path("app.py").write_text(PROGRAM.read_text())
    Path("Modelfile").write_text(f"FROM {weights}")
    with serving(["ollama", "serve"], folder) as url:
        subprocess.run(["ollama", "create", "smol"], check=True, capture_output=True)
        record(url, "ollama")
    # Ollama has converted the weights to the format that llama.cpp reads.
    converted = max(folder.glob(".ollama/models/blobs/*"), key=lambda file: file.stat().st_size)
    with serving(["llama-server", "--model", str(converted), "--embeddings", "--pooling", "mean"], folder) as url:
        record(url, "llama.cpp")
    wrong = 0
    for row in everycall.query(ROWS).rows:
        text, *tokens = json.loads(row["expected"])
        recorded = [row["input_tokens"], row["output_tokens"]]
        is_right = row["status"] == "succeeded" and recorded == tokens and (not text or text in texts(row["response"]))
        print("ok   " if is_right else "WRONG", row["entrypoint"], recorded, "" if is_right else row)
        wrong += not is_right
    return bool(wrong)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
