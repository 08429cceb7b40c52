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
_KEY = ("run_id", "node_id", "provider", "model")
_IN_PERIOD = "coalesce(started_at >= valid_from, true) AND coalesce(started_at < valid_until, true)"


def _dollars(price: str, amount: str) -> str:
    """`amount` is SQL with `{0}` for the name of a token column."""
    sent, cached, written, output = map(amount.format, _TOKENS)
    return f"""(({sent} - {cached} - {written}) * {price}.input + {cached} * {price}.cached_input
                + {written} * {price}.cache_write + {output} * {price}.output) / 1e6"""


# A tier or a period applies to one request, so a kept request that falls under one is priced by itself.
_APART = f"""(
    SELECT {", ".join(f"{name} AS of_{name}" for name in _KEY)},
           {", ".join(f"sum({name}) AS its_{name}" for name in _TOKENS)},
           sum({_dollars("price", "coalesce({0}, 0)")}) AS usd
    FROM $ModelRequest JOIN (
        FROM $Price WHERE coalesce(valid_from, valid_until, above_input_tokens) IS NOT NULL
    ) AS price USING (provider, model)
    WHERE {_IN_PERIOD} AND coalesce(coalesce(input_tokens, 0) > above_input_tokens, true)
      AND coalesce(input_tokens <= up_to_input_tokens, true)
    GROUP BY ALL)"""
# The rest of the exact totals is priced at the lowest tier, at the time of the row's first request.
_LOWEST_TIERS = """(
    SELECT * RENAME (provider AS priced_provider, model AS priced_model)
    FROM $Price WHERE above_input_tokens IS NULL)"""
_REST_USD = _dollars("lowest", "(coalesce({0}, 0) - coalesce(apart.its_{0}, 0))")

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
            f"""CASE WHEN coalesce(input_tokens, output_tokens) IS NOT NULL
                THEN round({_REST_USD} + coalesce(apart.usd, 0), 12) END""",
        ),
        column(
            "unpriced_requests",
            "BIGINT",
            "Requests that `cost_usd` leaves out, for an unknown model or for want of usage.",
            "CASE WHEN lowest.input IS NULL THEN llm_calls ELSE requests_without_usage END",
        ),
    ),
    {
        "lowest": f"{_LOWEST_TIERS} AS lowest ON priced_provider = provider AND priced_model = model AND {_IN_PERIOD}",
        "apart": f"{_APART} AS apart ON {' AND '.join(f'of_{name} = {name}' for name in _KEY)}",
    },
)

RELATIONS = (PRICES, LLM_COST)
