"""Hosts and usage are read as the price library reads them, since the recorder cannot ask it."""

import json
import re

import pytest
from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

from everycall.formats import endpoints, providers, reading

LISTED = get_snapshot().providers
PRICED_UNITS = {"cache_write_1h_tokens", "web_searches", "output_citation_tokens"} | {
    name.format(medium)
    for name in ("input_{}_tokens", "output_{}_tokens", "cache_{}_read_tokens")
    for medium in ("audio", "image", "video")
}
COLUMNS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cached_input_tokens",
    "cache_write_tokens": "cache_write_tokens",
    "output_reasoning_tokens": "reasoning_tokens",
}
CHAT = "/v1/chat/completions", {"choices": []}
MESSAGES = "/v1/messages", {"content": [], "stop_reason": "end_turn"}
# By the library's flavour, or by its provider where that is "default": a path, and the rest of a reply.
FORMATS = {
    **dict.fromkeys(("chat", "groq", "mistral", "perplexity"), CHAT),
    "responses": ("/v1/responses", {"output": []}),
    "anthropic": MESSAGES,
    "google": ("/v1/models/m:generateContent", {"candidates": []}),
    "aws": ("/model/m/converse", {"output": {"message": {"content": []}}}),
}
EXTRACTORS = {
    f"{provider.id}-{each.api_flavor}": (FORMATS[kind], each)
    for provider in LISTED
    for each in provider.extractors or ()
    if (kind := provider.id if each.api_flavor == "default" else each.api_flavor) in FORMATS
}


def usage_with_every_field(extractor):
    usage = {}
    for number, mapping in enumerate(extractor.mappings, 1):
        holder, (*steps, last) = usage, [mapping.path] if isinstance(mapping.path, str) else mapping.path
        for step, following in zip(steps, [*steps[1:], last], strict=False):
            if isinstance(step, str):
                holder = holder.setdefault(step, {} if isinstance(following, str) else [])
                continue
            if not step.extract(holder):
                holder.append({step.field: step.match.equals})
            holder = step.extract(holder)
        holder[last] = number
    return usage


@pytest.mark.parametrize("name", EXTRACTORS)
def test_usage_is_read_as_the_library_reads_it(name):
    (path, rest), extractor = EXTRACTORS[name]
    document = rest | {extractor.root: usage_with_every_field(extractor)}
    expected = vars(extractor.extract(document)[1])
    if name == "x-ai-chat":  # It counts reasoning apart, which its total shows.
        document["usage"]["total_tokens"] = expected["input_tokens"] + expected["output_tokens"]
    endpoint = endpoints.recognise("POST", f"https://api.openai.com{path}")
    reply = reading.read_reply(endpoint, 200, {}, json.dumps(document).encode(), True)
    found = reply.units | {unit: getattr(reply.tokens, column) for unit, column in COLUMNS.items()}
    wanted = expected.keys() & {*COLUMNS, *PRICED_UNITS}
    assert {unit: found.get(unit) for unit in wanted} == {unit: expected[unit] for unit in wanted}


def test_every_host_of_the_library_has_its_providers_name():
    hosts = [*providers.DOMAINS, *providers.SHARED_DOMAINS, "bedrock-runtime.us-east-1.amazonaws.com"]
    hosts += ["a.cloud.databricks.com", "a.modal.run", "api.elevenlabs.io"]
    paths = ["v1", "serving-endpoints", "client/v4/accounts/a/ai", *(each.id.partition("_")[2] for each in LISTED)]
    named = set()
    for host, path in ((host, path) for host in hosts for path in paths if path):
        if listed := next((each for each in LISTED if re.match(each.api_pattern, f"https://{host}/{path}")), None):
            provider = endpoints.recognise("POST", f"https://{host}/{path}/chat/completions").provider
            assert find_provider_by_id(LISTED, provider) is listed
            named.add(listed.api_pattern)
    assert named == {each.api_pattern for each in LISTED}


@pytest.mark.parametrize(
    ("usage", "billed"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 10**9}, 0.1),
        ({"cost": -1}, None),
        ({"cost": "free"}, None),
    ],
)
def test_a_bill_is_taken_only_where_it_is_one(usage, billed):
    endpoint = endpoints.recognise("POST", "https://openrouter.ai/api/v1/chat/completions")
    reply = reading.read_reply(endpoint, 200, {}, json.dumps({"choices": [], "usage": usage}).encode(), True)
    assert (reply.billed_usd, reply.problem) == (billed, None)
