"""Costs agree with the price library, request by request, and unknown stays unknown."""

import random
from datetime import UTC, datetime

import genai_prices
import pytest
from stores import NOON, SECOND, fact

from everycall.catalog.prices import Rated, prices
from everycall.evidence.facts import ModelRequest, Usage
from everycall.sql import QueryError

COST = "SELECT cost_usd, unpriced_requests FROM llm_cost"
HOUSE = {"provider": "openai", "model": "house", "llm_calls": 2}


def listed_cost(request):
    usage = genai_prices.Usage(
        input_tokens=request.input_tokens,
        cache_read_tokens=request.cached_input_tokens,
        cache_write_tokens=request.cache_write_tokens,
        output_tokens=request.output_tokens,
    )
    at = datetime.fromtimestamp(request.started_at // SECOND, UTC)
    price = genai_prices.calc_price(usage, request.model, provider_id=request.provider, genai_request_timestamp=at)
    return float(price.total_price)


# Between them: cache rates, a dearer tier for long prompts, a price cut on a date, and off-peak hours.
@pytest.mark.parametrize(
    ("provider", "model"),
    [("anthropic", "claude-sonnet-4-5"), ("google", "gemini-2.5-pro"), ("openai", "o3"), ("deepseek", "deepseek-chat")],
)
def test_costs_agree_with_the_library(store, provider, model):
    chance = random.Random(2)
    key = {"provider": provider, "model": model}
    requests = [
        fact(
            ModelRequest,
            model_request=number,
            started_at=NOON - chance.randrange(300 * 86_400) * SECOND,
            input_tokens=chance.choice((2000, 200_000, 200_001)),
            cached_input_tokens=chance.randrange(1000),
            cache_write_tokens=chance.randrange(1000),
            output_tokens=chance.randrange(1000),
            **key,
        )
        for number in range(40)
    ]
    names = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens")
    totals = {name: sum(getattr(request, name) for request in requests) for name in names}
    store.write(*requests, fact(Usage, llm_calls=40, **key, **totals))
    assert store.sql(COST) == [(pytest.approx(sum(map(listed_cost, requests))), 0)]


def test_an_unknown_model_and_unreported_tokens_are_unpriced_not_free(store):
    silent = fact(Usage, provider="openai", model="gpt-5", llm_calls=3, requests_without_usage=3)
    store.write(fact(Usage, input_tokens=10, **HOUSE), silent)
    assert store.sql(f"{COST} ORDER BY 2") == [(None, 2), (None, 3)]


@pytest.mark.parametrize("model", ["house", "gpt-5"])
def test_an_override_prices_totals_whose_requests_were_shed(store, project, model):
    text = (
        f'\ufeff[[price]]\r\nprovider = "openai"\r\nmodel = "{model}"\r\ninput = 2\r\ncached_input = 0.5\r\noutput = 10'
    )
    (project.root / "everycall-prices.toml").write_bytes(text.encode())
    tokens = {"input_tokens": 3_000_000, "cached_input_tokens": 2_000_000, "output_tokens": 100_000}
    store.write(fact(Usage, requests_without_usage=1, **tokens, **HOUSE | {"model": model}))
    assert store.sql(COST) == [(4.0, 1)]
    assert store.sql("SELECT source FROM prices") == [("override",)]


@pytest.mark.parametrize(
    "text",
    [
        "[[price",
        '[[price]]\nprovider = "a"\nmodel = "b"\ninput = -1\noutput = 1',
        '[[price]]\nprovider = "a"\nmodel = "b"\ninput = 1\noutput = 1\ncached = 1',
        2 * '[[price]]\nprovider = "a"\nmodel = "b"\ninput = 1\noutput = 1\n',
    ],
)
def test_a_bad_overrides_file_is_named_and_stops_only_price_queries(store, project, text):
    project.write(text, "everycall-prices.toml")
    store.write(fact(Usage, **HOUSE))
    with pytest.raises(QueryError, match=r"everycall-prices\.toml"):
        store.query(COST)
    assert store.sql("SELECT llm_calls FROM llm_usage") == [(2,)]


def test_an_override_applies_however_its_names_are_capitalised(tmp_path):
    entry = '[[price]]\nprovider = "OpenAI"\nmodel = "GPT-4o "\ninput = 7\noutput = 9\n'
    (tmp_path / "everycall-prices.toml").write_text(entry)
    [price] = prices(str(tmp_path), {Rated("openai", "gpt-4o"): [0]})
    assert (price.provider, price.model, price.source) == ("openai", "gpt-4o", "override")
