"""The prices of the models that were used: the project's overrides first, then the genai-prices table."""

import os
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import Annotated, Any

import msgspec

from everycall.catalog.supplied import Price
from everycall.errors import EverycallError

OVERRIDES_FILE = "everycall-prices.toml"
# Listed prices change at midnight or, for off-peak rates, on the half hour.
SLOT_NS = 1800 * 10**9

_Rate = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Name = Annotated[str, msgspec.Meta(min_length=1)]


class PricesError(EverycallError):
    pass


class _Override(msgspec.Struct, forbid_unknown_fields=True):
    provider: _Name
    model: _Name
    input: _Rate
    output: _Rate
    cached_input: _Rate | None = None
    cache_write: _Rate | None = None


class _Overrides(msgspec.Struct, forbid_unknown_fields=True):
    price: list[_Override] = []


def prices(root: str, used: Mapping[tuple[str, str], Sequence[int]]) -> Iterator[Price]:
    """`used` gives, for each provider and model, the slots of `SLOT_NS` in which it was used, in order."""
    overrides = _read_overrides(os.path.join(root, OVERRIDES_FILE))
    spellings = defaultdict(list)
    for key, slots in used.items():
        if _folded(*key) in overrides:
            spellings[_folded(*key)].append(key)
        else:
            yield from _listed(*key, slots)
    for folded, given in overrides.items():
        rates = _with_cache_defaults(given.input, given.cached_input, given.cache_write, given.output)
        for key in spellings[folded] or [(given.provider, given.model)]:
            yield Price(*key, "override", None, None, None, None, *rates)


def _folded(provider: str, model: str) -> tuple[str, str]:
    """People write "OpenAI" and "GPT-4o", and an override that missed would silently give the listed price."""
    return provider.strip().casefold(), model.strip().casefold()


def _read_overrides(path: str) -> dict[tuple[str, str], _Override]:
    remedy = "Each [[price]] takes provider, model, input and output, and may take cached_input and cache_write."
    try:
        with open(path, encoding="utf-8-sig") as file:
            entries = msgspec.convert(tomllib.loads(file.read()), _Overrides).price
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise PricesError(f"Cannot read {path}: {error}. {remedy}") from None
    overrides: dict[tuple[str, str], _Override] = {}
    for entry in entries:
        if overrides.setdefault(_folded(entry.provider, entry.model), entry) is not entry:
            raise PricesError(f"{path} prices {entry.provider} {entry.model} twice. Remove one of the entries.")
    return overrides


def _listed(provider: str, model: str, slots: Sequence[int]) -> Iterator[Price]:
    # The table takes longer to import than most queries take to run.
    import genai_prices

    try:
        listing = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider).model
    except LookupError:
        return
    source = f"genai-prices {genai_prices.__version__}"
    periods = [
        (next(group) * SLOT_NS, price)
        for price, group in groupby(
            slots, lambda slot: listing.get_prices(datetime.fromtimestamp(slot * SLOT_NS // 10**9, UTC))
        )
    ]
    bounds = [None, *(start for start, _ in periods[1:]), None]
    for (_, price), period in zip(periods, pairwise(bounds), strict=True):
        listed = (price.input_mtok, price.cache_read_mtok, price.cache_write_mtok, price.output_mtok)
        if price.input_mtok is None:
            continue
        thresholds = sorted({tier.start for rate in listed for tier in getattr(rate, "tiers", ())})
        for above, up_to in pairwise([None, *thresholds, None]):
            rates = _with_cache_defaults(*(_rate_above(rate, above) for rate in listed))
            yield Price(provider, model, source, *period, above, up_to, *rates)


def _rate_above(rate: Any, threshold: int | None) -> Any:
    if hasattr(rate, "tiers"):
        reached = [tier.price for tier in rate.tiers if threshold is not None and tier.start <= threshold]
        return reached[-1] if reached else rate.base
    return rate


def _with_cache_defaults(input: Any, cached_input: Any, cache_write: Any, output: Any) -> tuple[float, ...]:
    """Where no cache rate is given, those tokens cost what other input does."""
    cache_rates = (input if rate is None else rate for rate in (cached_input, cache_write))
    return tuple(map(float, (input, *cache_rates, output or 0)))
