"""How the report writes numbers and names."""

from datetime import datetime, timedelta
from typing import Any

from markupsafe import Markup

NAMED_FEATURES = 3


def number(value: float) -> str:
    """Three significant figures, or a whole number in full."""
    text = f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value + 0.0:.3g}".replace("e+0", "e").replace("e+", "e")
    return text.replace("e-0", "e-").replace("-", "−")


def compact(value: float) -> str:
    """A tick's label, short enough for the margin."""
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return number(value / size) + letter
    return number(value)


def fixed(value: float) -> str:
    """For a column of figures, whose decimal points should line up."""
    return f"{value:,.2f}" if 0.1 <= value < 1e5 else number(value)


def signed(value: float) -> str:
    return f"{round(value, 2) + 0.0:+.2f}".replace("-", "−")


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(time: datetime | str) -> str:
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def duration(length: timedelta) -> str:
    """As it follows "per"."""
    units = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
    unit = next(unit for unit, seconds in units.items() if length.total_seconds() % seconds == 0)
    return counted(int(length.total_seconds() / units[unit]), unit).removeprefix("1 ")


def text(value: Any) -> str:
    """A value from a table, cut to a length that keeps the page small."""
    if isinstance(value, bytes | memoryview):
        value = value.hex()
    return "NULL" if value is None else shorten(str(value), 300)


def shorten(name: str, room: int) -> str:
    """The middle goes, as names often differ at their ends."""
    return name if len(name) <= room else f"{name[: room // 2]}…{name[1 - room // 2 :]}"


def name(value: Any) -> Markup:
    """It wraps, since two names that were cut to fit could look the same."""
    return Markup('<b class="name">{}</b>').format(text(value))


def names(values: list[Any], most: int = NAMED_FEATURES) -> Markup:
    parts = [name(value) for value in values[:most]]
    return listed(parts + ([Markup(f"{len(values) - most:,} more")] if len(values) > most else []))


def listed(parts: list[Markup]) -> Markup:
    return Markup(" and ").join(filter(None, [Markup(", ").join(parts[:-1]), *parts[-1:]]))
