"""The stretch of time that a page covers."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from starlette.exceptions import HTTPException

from everycall.web.visit import Visit

RANGES = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
EVERYTHING = "all"
NAMES = (*RANGES, EVERYTHING)


class Period(NamedTuple):
    """`name` is one of `NAMES`, or empty for a period that was given by its ends."""

    name: str
    since: datetime | None
    until: datetime | None

    @property
    def params(self) -> dict[str, object]:
        return {"since": self.since, "until": self.until}

    def condition(self, start: str = "started_at", end: str | None = None) -> str:
        ends = [f"{end or start} >= :since"] * bool(self.since) + [f"{start} < :until"] * bool(self.until)
        return " AND ".join(ends) or "true"

    def issues_condition(self) -> str:
        # Damage is dated by when it was read, but may hide runs of any time.
        return f"evidence_id IS NOT NULL OR ({self.condition('first_seen_at', 'last_seen_at')})"


def instant(visit: Visit, name: str) -> datetime | None:
    if not (given := visit.text(name)):
        return None
    try:
        at = datetime.fromisoformat(given)
        return at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise HTTPException(400, f"`{name}` must be a time such as 2027-01-31T14:00, not {given!r}.") from None


def asked(visit: Visit, default: str = EVERYTHING) -> Period:
    since, until = instant(visit, "since"), instant(visit, "until")
    if since or until:
        return Period("", since, until)
    name = visit.choice("range", NAMES, default)
    now = datetime.now(UTC).replace(second=0, microsecond=0)
    return Period(name, now - RANGES[name] if name in RANGES else None, None)
