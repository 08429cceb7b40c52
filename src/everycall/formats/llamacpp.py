"""The own API of llama.cpp's server. It serves one model, so a request need not name it."""

from everycall.formats import unknown
from everycall.formats.deltas import joined, merge
from everycall.formats.exchange import Json, Reply, Tokens
from everycall.formats.parts import Answers, Layout

LAYOUT = Layout(
    routes={"POST /completion": ("completions", b'"prompt"'), "POST /infill": ("completions", b'"input_prefix"')},
    streamed_text=("content",),
)
GROWING = frozenset({"content", "tokens"})

read_request = unknown.read_request


def assemble(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {}
    for event in events:
        merge(document, event, GROWING)
    return joined(document), bool(document.get("stop"))


def summarise(document: Json) -> Reply:
    cached = (document.get("timings") or {}).get("cache_n")
    tokens = Tokens(document.get("tokens_evaluated"), document["tokens_predicted"], cached)
    return Reply(response_model=document.get("model"), finish_reason=document.get("stop_type"), tokens=tokens)


def find_answers(document: Json) -> Answers:
    return [(("content",), document.get("stop_type"))] if "tokens_predicted" in document else []
