"""A path's exact totals, split as finely as prices, tags and periods need."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from everycall.evidence.facts import ModelRequest, Spend, Usage
from everycall.formats.exchange import Iteration, Reply
from everycall.recorder.models.rows import TAGS, RequestRow, Row

if TYPE_CHECKING:
    from collections.abc import Iterator

    from everycall.recorder.core.state import Batch, Run
    from everycall.recorder.models.origins import Notes

TOKENS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "reasoning_tokens")
MINUTE_NS = 60 * 10**9
# No listed rate depends on the size of a prompt up to this, so such requests can be priced by their totals.
SHORT_PROMPT = 32_000


class SpendRow(Row[Spend]):
    NAMES = ("model", "host", "agent", "prompt_version", "response_model", "service_tier", "speed", "iteration_model")
    TAGS = TAGS
    rates: tuple[Any, ...] | None = None  # what its price depends on, once a reply has said
    changed = True


class UsageRow(Row[Usage]):
    NAMES = SpendRow.NAMES[:-1]
    TAGS = TAGS

    def __init__(self, fact: Usage, notes: Notes, numbers: Iterator[int]) -> None:
        super().__init__(fact)
        self.notes, self._numbers = notes, numbers
        # By minute and tags, and then by rates too if those differ from the first reply's.
        self._parts: dict[tuple[Any, ...], SpendRow] = {}

    def part_of(self, row: RequestRow) -> SpendRow:
        """Where a request is counted. Its first attempt decides, so that a retry in the next minute answers for it."""
        if row.part is None or row.part.settled:
            row.part = self._part(row.asked)
        row.part.changed = True
        return row.part

    def charge(self, row: RequestRow, reply: Reply) -> None:
        """Add what an attempt used."""
        first, asked, fact, metered = self.part_of(row), row.asked, row.fact, row.metered
        first.fact.unmetered -= metered
        if reply.iterations and fact.billed_usd is None:
            for place, each in enumerate(reply.iterations):
                other = each.model if each.model not in (fact.model, fact.response_model) else None
                part = self._part(asked, fact.model_request, place)
                part.fact.iteration_of, part.fact.iteration_model = fact.model_request, other
                _add(part.fact, fact, each, metered and (place == 0 or other is not None))
        elif metered or fact.input_tokens is not None:
            sent = fact.input_tokens or 0
            adds_up = (fact.cached_input_tokens or 0) + (fact.cache_write_tokens or 0) <= sent
            rates = (
                *(fact.source, fact.response_model, fact.service_tier, fact.speed, sent > SHORT_PROMPT and sent),
                *(fact.billed_usd is None, adds_up),
            )
            part = first if first.rates in (None, rates) else self._part(asked, rates)
            part.rates = rates
            _add(part.fact, fact, reply, metered)

    def _part(self, asked: ModelRequest, *rates: Any) -> SpendRow:
        tags = asked.host, asked.tenant, asked.feature, asked.agent, asked.prompt_version, asked.instructions_hash
        key = (asked.started_at // MINUTE_NS, tags, rates)
        if (part := self._parts.get(key)) is None:
            fact = Spend(asked.run_id, next(self._numbers), 0, asked.provider, asked.model, asked.started_at, *tags)
            part = self._parts[key] = SpendRow(fact)
            fact.source = "network"
        part.fact.started_at, part.changed = min(part.fact.started_at, asked.started_at), True
        return part

    def write(self, run: Run, batch: Batch) -> None:
        fact = self.fact
        fact.node_id = self.notes.node_id
        fact.itemised = fact.itemised or len(self._parts) > 1
        if fact.itemised:
            self._write_parts(run, batch)
        else:
            [only] = self._parts.values()
            _copy(only.fact, fact)
        super().write(run, batch)

    def _write_parts(self, run: Run, batch: Batch) -> None:
        latest = max((key[0] for key in self._parts), default=0)
        for key, part in list(self._parts.items()):
            if self.settled or key[0] < latest - 1 or part.fact.iteration_of is not None:
                part.settled = True
                del self._parts[key]
            if part.changed or part.settled:
                part.fact.node_id, part.changed = self.fact.node_id, False
                part.write(run, batch)


def _add(total: Spend, fact: ModelRequest, used: Reply | Iteration, metered: bool) -> None:
    total.source, total.response_model = fact.source, fact.response_model
    total.service_tier, total.speed = fact.service_tier, fact.speed
    total.metered += metered
    sent = used.tokens.input_tokens or 0
    total.prompt_size = sent if sent > SHORT_PROMPT else 0
    for name in TOKENS:
        if (count := getattr(used.tokens, name)) is not None:
            setattr(total, name, (getattr(total, name) or 0) + count)
    if used.units:
        before = total.units or {}  # A written fact shares it, so it is replaced.
        total.units = before | {name: before.get(name, 0) + count for name, count in used.units.items()}
    if fact.billed_usd is not None:
        total.billed_usd = (total.billed_usd or 0) + fact.billed_usd


def _copy(part: Spend, whole: Usage) -> None:
    whole.host, whole.tenant, whole.feature, whole.agent = part.host, part.tenant, part.feature, part.agent
    whole.prompt_version, whole.instructions_hash = part.prompt_version, part.instructions_hash
    whole.source, whole.response_model = part.source, part.response_model
    whole.service_tier, whole.speed, whole.prompt_size = part.service_tier, part.speed, part.prompt_size
    whole.metered, whole.unmetered = part.metered, part.unmetered
    whole.units, whole.billed_usd = part.units, part.billed_usd
