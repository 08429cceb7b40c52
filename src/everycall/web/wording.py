"""Numbers, times and ids as the pages spell them. What is unknown is a dash, never a zero."""

from collections.abc import Callable
from datetime import UTC, datetime

from everycall.sql.cells import as_text, is_number

UNKNOWN = "\N{EN DASH}"
TIME_UNITS = ((3600e9, " h"), (60e9, " min"), (1e9, " s"), (1e6, " ms"), (1e3, " µs"))
MAGNITUDES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


def _scaled(amount: float, units: tuple[tuple[float, str], ...], smallest: str) -> str:
    size, unit = next((each for each in units if abs(amount) >= each[0] * 0.9995), (1, smallest))
    return f"{float(f'{amount / size:.3g}'):,g}{unit}"


def duration(nanoseconds: float | None) -> str:
    return UNKNOWN if nanoseconds is None else _scaled(nanoseconds, TIME_UNITS, " ns") if nanoseconds else "0"


def compact(amount: float | None) -> str:
    return UNKNOWN if amount is None else _scaled(amount, MAGNITUDES, "")


def number(amount: float | None) -> str:
    return UNKNOWN if amount is None else f"{amount:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{round(share * 100, 1):g}%"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.6f}".rstrip("0").removesuffix(".")


def rating(mean: float | None) -> str:
    return UNKNOWN if mean is None else f"{round(mean, 2):+g}" if round(mean, 2) else "0"


def moment(at: datetime | None) -> str:
    return UNKNOWN if at is None else f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def short(identifier: str) -> str:
    return identifier[:8]


def clip(cell: object, length: int = 200) -> str:
    text = as_text(cell)
    return text if len(text) <= length else f"{text[:length]}… ({len(text) - length:,} more characters)"


FILTERS: dict[str, Callable[..., object]] = {
    each.__name__: each
    for each in (duration, compact, number, counted, percent, dollars, rating, moment, short, clip, is_number)
}
