"""The SQL that prices a fact's usage, for every relation that shows a cost."""

from everycall.catalog.supplied import RATED_BY
from everycall.evidence.facts import PAID_SOURCES

TOKENS = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")
_SENT, _CACHED, _WRITTEN, _OUTPUT, _REASONING = (f"coalesce({name}, 0)" for name in TOKENS)
_FOR_TOKENS = f"""CASE WHEN coalesce(input_tokens, output_tokens) IS NOT NULL THEN
    (({_SENT} - {_CACHED} - {_WRITTEN}) * price.input + {_CACHED} * price.cached_input + {_WRITTEN} * price.cache_write
     + {_OUTPUT} * price.output) / 1e6 + {_REASONING} * price.reasoning END"""
_FOR_UNITS = "list_sum([unit.value * price.unit_rates[unit.key] FOR unit IN map_entries(units)])"
# A kind of token that has no rate of its own is priced as a token. A search is not.
_UNRATED_SEARCHES = """list_sum([unit.value FOR unit IN map_entries(units)
    IF unit.key LIKE '%searches' AND price.unit_rates[unit.key] IS NULL])"""


def price_lookup(size: str = "prompt_size", iteration_model: str = "NULL") -> dict[str, str]:
    renamed = ", ".join(f"{name} AS rated_{name}" for name in (*RATED_BY, "source"))
    fields = (*RATED_BY[:-1], iteration_model)
    alike = " AND ".join(
        f"rated_{name} IS NOT DISTINCT FROM {field}" for name, field in zip(RATED_BY, fields, strict=True)
    )
    return {
        "price": f"""(SELECT * RENAME ({renamed}, units AS unit_rates, request AS request_fee) FROM $Price) AS price
            ON {alike}
            AND started_at >= coalesce(valid_from, 0) AND started_at < coalesce(valid_until, {2**63 - 1})
            AND {size} > coalesce(above_input_tokens, -1) AND {size} <= coalesce(up_to_input_tokens, {2**63 - 1})"""
    }


def dollars(requests: str = "metered") -> str:
    """With `price_lookup`. NULL if nothing that was reported has a rate, or if the counts contradict each other."""
    listed = f"""CASE WHEN units IS NULL THEN {_FOR_TOKENS}
        ELSE nullif(greatest(list_sum([{_FOR_TOKENS}, {_FOR_UNITS}]), -1e-12), -1e-12) END"""
    return f"""CASE WHEN source NOT IN {PAID_SOURCES} THEN 0 WHEN billed_usd IS NOT NULL THEN billed_usd
        WHEN {_CACHED} + {_WRITTEN} <= {_SENT} THEN {listed} + {requests} * price.request_fee END"""


def unpriced(usd: str) -> str:
    """With `price_lookup`. A total does not say which of its requests searched, so each search may be another's."""
    return f"""unmetered + CASE WHEN {usd} IS NULL THEN metered
        WHEN units IS NULL OR billed_usd IS NOT NULL OR source NOT IN {PAID_SOURCES} THEN 0
        ELSE least(metered, coalesce({_UNRATED_SEARCHES}, 0)::BIGINT) END"""


def priced(rows: str, iteration_model: str = "iteration_model") -> str:
    """Rows that have the fields of `Spend`, with `usd` and the requests that it leaves out, `unpriced`."""
    return f"""(
        SELECT spent.*, {dollars()} AS usd, {unpriced("usd")} AS unpriced
        FROM {rows} AS spent LEFT JOIN {price_lookup(iteration_model=iteration_model)["price"]})"""
