"""Name the provider at a host. The hosts are those of genai-prices, which is too slow to import while recording."""

import re

# Of a reply that was read only in part. It may be billed for more than its common counts, so no list price applies.
UNKNOWN_TIER = "unknown"
# The service's own name comes before the region. Buckets, databases and the like begin with one that their owner chose.
BEDROCK = r"(.*\.)?bedrock(-runtime|-agent-runtime|-mantle)?(-fips)?\.[a-z]{2}(-[a-z]+)+-\d+\.(vpce\.)?\w+\.\w+"
DOMAINS = {
    "api.anthropic.com": "anthropic",
    "claude.googleapis.com": "anthropic",
    "api.arcee.ai": "arcee",
    "api.avian.io": "avian",
    "ai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "openai.azure.com": "azure",
    "inference.baseten.co": "baseten",
    "api.cerebras.ai": "cerebras",
    "api.cohere.ai": "cohere",
    "api.cohere.com": "cohere",
    "api.deepinfra.com": "deepinfra",
    "api.deepseek.com": "deepseek",
    "api.doubleword.ai": "doubleword",
    "elevenlabs.io": "elevenlabs",
    "api.fireworks.ai": "fireworks",
    "generativelanguage.googleapis.com": "gemini",
    "api.githubcopilot.com": "github-copilot",
    "api.groq.com": "groq",
    "router.huggingface.co": "huggingface",
    "api.meta.ai": "meta",
    "api.minimax.com": "minimax",
    "api.minimax.io": "minimax",
    "api.minimaxi.com": "minimax",
    "api.minimaxi.io": "minimax",
    "api.mistral.ai": "mistral",
    "api.moonshot.ai": "moonshotai",
    "api.moonshot.cn": "moonshotai",
    "api.novita.ai": "novita",
    "ollama.com": "ollama",
    "api.openai.com": "openai",
    "openrouter.ai": "openrouter",
    "oai.endpoints.kepler.ai.cloud.ovh.net": "ovhcloud",
    "api.perplexity.ai": "perplexity",
    "api.quicksilverpro.io": "quicksilverpro",
    "api.together.ai": "together",
    "api.together.xyz": "together",
    "api.typesafe.ai": "typesafe",
    "api.voyageai.com": "voyageai",
    "api.x.ai": "xai",
    "api.z.ai": "zai",
    "open.bigmodel.cn": "zhipuai",
}
# These serve much besides models, so being sent there does not make a request a model's.
SHARED_DOMAINS = {
    "azure-api.net": "azure",
    "api.cloudflare.com": "cloudflare",
    "api.cursor.com": "cursor",
    "azuredatabricks.net": "databricks",
    "databricks.com": "databricks",
    "modal.direct": "modal",
    "modal.run": "modal",
}


def provider_at(host: str) -> str | None:
    """The provider, if the host serves models and nothing else."""
    if host.endswith(".googleapis.com") and "aiplatform" in host and ".storage." not in host:
        return "vertex"
    if host.endswith((".amazonaws.com", ".api.aws")) and "bedrock" in host and re.fullmatch(BEDROCK, host):
        return "bedrock"
    return _within(DOMAINS, host)


def provider_of(host: str, path: str) -> str | None:
    """Who bills for a request that is known to be for a model."""
    provider = provider_at(host) or _within(SHARED_DOMAINS, host)
    # Hugging Face passes a request on to the provider that the path names, at that provider's prices.
    if provider == "huggingface" and (routed_to := path.partition("/")[0]) not in ("v1", ""):
        return f"huggingface_{routed_to}"
    return provider


def _within(domains: dict[str, str], host: str) -> str | None:
    while host and host not in domains:
        host = host.partition(".")[2]
    return domains.get(host)
