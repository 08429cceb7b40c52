"""Tell from its method and URL whether a request may be for a model, and in which format."""

from __future__ import annotations

# Each wire format, by the name of its module, with the endings of its paths. An ending has its operation, and the key
# that a body must have beside "model" if other services use that path too.
FORMATS: dict[str, dict[str, tuple[str, bytes | None]]] = {
    "openai_chat": {
        "/chat/completions": ("chat", None),
        "/completions": ("completions", b'"prompt"'),
        "/embeddings": ("embeddings", b'"input"'),
    },
    "openai_responses": {"/responses": ("chat", b'"input"'), "/responses/compact": ("compact", b'"model"')},
    "openai_realtime": {"/realtime": ("chat", b'"model"')},
    "anthropic": {
        "/messages": ("chat", b'"max_tokens"'),
        **dict.fromkeys((":rawPredict", ":streamRawPredict"), ("chat", None)),
    },
    "gemini": {
        **dict.fromkeys((":generateContent", ":streamGenerateContent"), ("chat", None)),
        **dict.fromkeys((":embedContent", ":batchEmbedContents", ":predict"), ("embeddings", None)),
    },
    "ollama": {
        "/api/chat": ("chat", b'"messages"'),
        "/api/generate": ("completions", b'"prompt"'),
        "/api/embed": ("embeddings", b'"input"'),
        "/api/embeddings": ("embeddings", b'"prompt"'),
    },
    "bedrock_converse": {"/converse": ("chat", None), "/converse-stream": ("chat", None)},
    "bedrock_invoke": {"/invoke": ("chat", None), "/invoke-with-response-stream": ("chat", None)},
}
ENDINGS = {ending: (format, *rest) for format, endings in FORMATS.items() for ending, rest in endings.items()}
LONGEST_FIRST = tuple(sorted(ENDINGS, key=len, reverse=True))
DOMAINS = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "ai.azure.com": "azure",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
    "api.cerebras.ai": "cerebras",
    "api.deepinfra.com": "deepinfra",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.perplexity.ai": "perplexity",
    "api.together.ai": "together",
    "api.together.xyz": "together",
    "api.x.ai": "xai",
    "ollama.com": "ollama",
    "openrouter.ai": "openrouter",
    "router.huggingface.co": "huggingface",
}
MAX_REMEMBERED = 256
_remembered: dict[str, Endpoint | None] = {}


class Endpoint:
    """`model` and `streamed` are what the URL says, which for many formats is nothing."""

    __slots__ = ("format", "model", "needed_key", "operation", "provider", "streamed")

    def __init__(
        self, format: str, provider: str, operation: str, model: str | None, streamed: bool, needed_key: bytes | None
    ) -> None:
        self.format = format
        self.provider = provider
        self.operation = operation  # chat, completions, embeddings or compact
        self.model = model
        self.streamed = streamed
        self.needed_key = needed_key

    def confirmed_by(self, body: bytes) -> bool:
        """Whether a request to this URL is for a model. Only a common path on an unknown host needs the body."""
        return self.needed_key is None or (self.needed_key in body and b'"model"' in body)


def recognise(method: str, url: str) -> Endpoint | None:
    address = url.partition("?")[0].rstrip("/")
    if method != "POST" or not address.endswith(LONGEST_FIRST):
        return None
    try:
        return _remembered[address]
    except KeyError:
        if len(_remembered) >= MAX_REMEMBERED:
            _remembered.clear()
        return _remembered.setdefault(address, _endpoint(address))


def _endpoint(address: str) -> Endpoint | None:
    authority, _, path = address.split("://", 1)[-1].partition("/")
    path = "/" + path
    ending = next((ending for ending in LONGEST_FIRST if path.endswith(ending)), None)
    if ending is None:
        return None
    format, operation, needed_key = ENDINGS[ending]
    stem, model = path.removesuffix(ending), None
    provider = provider_at(authority.rpartition("@")[2].partition(":")[0].lower())
    if format == "ollama" and provider not in (None, "ollama"):
        return None
    if format.startswith("bedrock"):
        if "/model/" not in stem:
            return None
        # A model may be an ARN, whose colons and slashes are escaped.
        model = stem.partition("/model/")[2].replace("%3A", ":").replace("%2F", "/")
        operation = "embeddings" if "embed" in model else operation
    elif ending.startswith(":"):
        model = stem.rpartition("/")[2]
        if model == "count-tokens" or (ending == ":predict" and ("embed" not in model or "/publishers/" not in stem)):
            return None
        if format == "anthropic" and "/publishers/anthropic/" not in stem:
            if "/publishers/" not in stem:
                return None
            format = "openai_chat"  # as Mistral and other publishers on Vertex speak
        provider = provider or ("vertex" if "/publishers/" in stem else None)
    elif "/openai/deployments/" in stem:
        model, provider = stem.rpartition("/")[2], provider or "azure"
    elif format == "anthropic" and not stem.endswith("/v1"):
        return None
    return Endpoint(
        format,
        provider or format.partition("_")[0],
        operation,
        model,
        "stream" in ending,
        None if provider else needed_key,
    )


def provider_at(host: str) -> str | None:
    if host.endswith(".googleapis.com") and "aiplatform" in host:
        return "vertex"
    if host.endswith((".amazonaws.com", ".api.aws")) and "bedrock" in host:
        return "bedrock"
    return next((name for domain, name in DOMAINS.items() if f".{host}".endswith(f".{domain}")), None)
