"""Prices, and what the recorded usage costs at them."""

from everycall.catalog.declare import Relation, column, instant
from everycall.catalog.relations.complete import LLM_USAGE

PRICES = Relation(
    "prices",
    "One per model that was used or that `everycall-prices.toml` names, period of use and tier of input size.",
    "$Price",
    (
        LLM_USAGE.like("provider"),
        LLM_USAGE.like("model"),
        column("source", "VARCHAR", "`override`, or the price library and its version."),
        instant("valid_from", "The start of the period; NULL for the first.", nullable=True),
        instant("valid_until", "The end of the period; NULL for the last.", nullable=True),
        column("above_input_tokens", "BIGINT?", "It applies to requests with more input than this."),
        column("up_to_input_tokens", "BIGINT?", "It applies to requests with at most this much input."),
        column("input_usd_per_mtok", "DOUBLE", "US dollars per million uncached input tokens.", "input"),
        column("cached_input_usd_per_mtok", "DOUBLE", "The same for tokens read from the cache.", "cached_input"),
        column("cache_write_usd_per_mtok", "DOUBLE", "The same for tokens written to the cache.", "cache_write"),
        column("output_usd_per_mtok", "DOUBLE", "The same for output tokens.", "output"),
    ),
)

_TOKENS = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens")
_KEY = "run_id, node_id, provider, model"
# A tier or a period applies to one request, so each kept request is priced by itself.
# What the exact totals hold beyond those is priced at the lowest tier, at the time of the row's first request.
_LINES = f"""(
    SELECT {_KEY}, started_at, coalesce(input_tokens, 0) AS size,
           {", ".join(f"coalesce({name}, 0) AS {name}" for name in _TOKENS)}
    FROM $ModelRequest
    UNION ALL
    SELECT {_KEY}, started_at, 0,
           {", ".join(f"coalesce(total.{name}, 0) - coalesce(kept.{name}, 0)" for name in _TOKENS)}
    FROM $Usage AS total LEFT JOIN (
        SELECT {_KEY}, {", ".join(f"sum({name}) AS {name}" for name in _TOKENS)} FROM $ModelRequest GROUP BY ALL
    ) AS kept USING ({_KEY}))"""

LLM_COST = Relation(
    "llm_cost",
    "One per row of `llm_usage`, with its cost at list prices. Only tokens are priced.",
    "$Usage",
    (
        *LLM_USAGE.columns,
        instant("started_at", "When its first request was sent."),
        column(
            "cost_usd",
            "DOUBLE?",
            "The cost of the reported tokens. NULL for an unknown model, or when none were reported.",
            "CASE WHEN coalesce(input_tokens, output_tokens) IS NOT NULL THEN round(cost.usd, 12) END",
        ),
        column(
            "unpriced_requests",
            "BIGINT",
            "Requests that `cost_usd` leaves out, for an unknown model or for want of usage.",
            "CASE WHEN cost.usd IS NULL THEN llm_calls ELSE requests_without_usage END",
        ),
    ),
    {
        "cost": f"""(
            SELECT run_id AS of_run, node_id AS of_node, line.provider AS of_provider, line.model AS of_model,
                   sum((input_tokens - cached_input_tokens - cache_write_tokens) * price.input
                       + cached_input_tokens * price.cached_input + cache_write_tokens * price.cache_write
                       + output_tokens * price.output) / 1e6 AS usd
            FROM {_LINES} AS line JOIN $Price AS price USING (provider, model)
            WHERE coalesce(started_at >= valid_from, true) AND coalesce(started_at < valid_until, true)
              AND coalesce(size > above_input_tokens, true) AND coalesce(size <= up_to_input_tokens, true)
            GROUP BY ALL
        ) AS cost ON cost.of_run = run_id AND cost.of_node = node_id
                 AND cost.of_provider = provider AND cost.of_model = model"""
    },
)

RELATIONS = (PRICES, LLM_COST)
