"""A request for a model in none of the other formats. Its bodies are kept raw, and only what is common is read."""

from typing import Any

from everycall.formats import exchange
from everycall.formats.exchange import WRONG_SHAPE, Endpoint, Fields, Json, Reply, Request, Tokens
from everycall.formats.parts import Layout
from everycall.formats.providers import UNKNOWN_TIER

LAYOUT = Layout()
# A path with one of these segments runs no model, though its body may name one.
NOT_FOR_A_MODEL = frozenset(
    {"count_tokens", "count-tokens", ":countTokens", ":computeTokens", "input_tokens", "tokenize", "detokenize"}
    | {"tokenize-text", "tokenizer", "tokenizers", "cachedContents", "fine_tuning", "finetuning", "tuningJobs"}
    | {"client_secrets", "transcription_sessions", "auth_tokens", "oauth", "traces", "trace", "logs", "ingest"}
    | {"cancel", ":cancel"}
)
# Nor, at a provider's host, do these, which manage an account and what it stores. Some of them carry secrets.
MANAGEMENT = NOT_FOR_A_MODEL | frozenset(
    {"files", "upload", "uploads", "vector_stores", "fileSearchStores", "ragCorpora", "libraries", "datasets"}
    | {"containers", "environments", "memory_stores", "skills", "search-indexes", "prompts", "voices", "connectors"}
    | {"assistants", "threads", "conversations", "sessions", "observability", "webhooks", "webhook_endpoints"}
    | {"organization", "organizations", "vaults", "credentials", "keys", "api-keys", "api_keys", "check-api-key"}
    | {"service-accounts", "tunnels", "user_profiles", "users", "auth", "token", "billing", "guardrail"}
    | {"compliance", "triggers"}
)
# The last segment, or the one before an id.
MANAGED = frozenset({"agents", "archive", ":fetchPredictOperation", "show", "pull", "push"})
USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata", "token_usage", "usage_info")
INPUT_KEYS = ("input_tokens", "prompt_tokens", "inputTokens", "promptTokens", "promptTokenCount")
OUTPUT_KEYS = ("output_tokens", "completion_tokens", "outputTokens", "completionTokens", "candidatesTokenCount")


def endpoint_at(provider: str | None, path: list[str]) -> Endpoint | None:
    """For a POST that no format has a route for. Away from the providers' hosts, the body must ask a model."""
    if provider is None:
        return Endpoint("unknown", "unknown", "unknown", None, False, b"") if NOT_FOR_A_MODEL.isdisjoint(path) else None
    runs_an_agent = path[2:4] in (["agents", "sessions"], ["live", "sessions"])  # OpenAI's, unlike other sessions
    if not runs_an_agent and not (MANAGEMENT.isdisjoint(path) and MANAGED.isdisjoint(path[-2:])):
        return None
    model = "/".join(path).partition("/models/")[2].partition("/:")[0]
    return Endpoint("unknown", provider, "unknown", model or None, False, None)


def read_request(body: bytes) -> Request:
    try:
        fields = Fields(body)
        return Request(model=fields["model"] or fields["model_id"], streamed=fields["stream"] is True)
    except WRONG_SHAPE:
        return Request()


def assemble(events: list[Json]) -> tuple[Json, bool]:
    """Only what `summarise` reads. A later count replaces an earlier one."""
    document: Json = {"usage": {}}
    for event in events:
        document["usage"] |= _usage(event)
        document["model"] = event.get("model") or document.get("model")
    return document, False


def summarise(document: Json) -> Reply:
    reply = read_common(document)
    reply.billed_usd, reply.service_tier = exchange.billed(_usage(document)), UNKNOWN_TIER
    return reply


def read_common(document: Json) -> Reply:
    """The model and the counts, under the names that most formats give them."""
    usage, model = _usage(document), document.get("model")
    sent, written = (_count(usage, keys) for keys in (INPUT_KEYS, OUTPUT_KEYS))
    if sent is None and written is None:  # embeddings and rankings may give only a total
        sent = _count(usage, ("total_tokens",))
    cached, stored = (_count(usage, (f"cache_{kind}_input_tokens",)) for kind in ("read", "creation"))
    tokens = Tokens(exchange.total(sent, cached, stored), written, cached, stored)
    return Reply(response_model=model if type(model) is str else None, tokens=tokens)


def _usage(document: Json) -> Json:
    """At the top, or inside one envelope such as `result`."""
    holders = [document, *(value for value in document.values() if type(value) is dict)]
    return next((holder[key] for holder in holders for key in USAGE_KEYS if type(holder.get(key)) is dict), {})


def _count(usage: Json, keys: tuple[str, ...]) -> Any:
    return next((usage[key] for key in keys if type(usage.get(key)) is int), None)
