"""Which kept column colours the scores, and the colour of each row."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from pca_ops.report.facts import Scores
from pca_ops.report.words import number, text

MAX_LEVELS = 10  # as many as the style sheet has colours
_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?|-?infinity")


@dataclass(frozen=True)
class Colours:
    column: str | None
    legend: dict[str, str]  # style: what it stands for
    styles: list[str]  # of each row
    remark: str = ""  # on the values or columns that got no colour


def colours(scores: Scores, *, asked: bool) -> Colours:
    """By the first kept column with a few levels, else of numbers or times, else whose values repeat.

    One that was `asked` for always suits.
    """
    rows = scores.points
    columns = {name: [row.kept[name] for row in rows] for name in (rows[0].kept if rows else [])}
    # A column that only earlier runs kept is still in the table, and empty.
    columns = {name: values for name, values in columns.items() if asked or any(v is not None for v in values)}
    levels = {name: len(set(map(text, values))) for name, values in columns.items()}
    for name, values in columns.items():
        if 1 < levels[name] <= MAX_LEVELS:
            return _by_level(name, values)
    for name, values in columns.items():
        known = [value for value in values if value is not None]
        if levels[name] > 1 and (all(map(_is_number, known)) or all(map(_is_time, known))):
            return _by_size(name, values)
    for name, values in columns.items():
        if asked or 1 < levels[name] <= len(rows) / 2:
            return _by_level(name, values)
    reasons = [
        f"{text(name)} has {'one value' if count == 1 else f'{count:,} values'} in these {len(rows):,} rows"
        for name, count in levels.items()
    ]
    reasons += [f"{text(name)} holds arrays or bytes" for name in scores.colourless]
    remark = f"No colour: {'; '.join(reasons)}." if reasons else "A label in keep_columns would colour the dots."
    return Colours(None, {}, ["c0"] * len(rows), remark)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal)


def _is_time(value: Any) -> bool:
    return isinstance(value, str) and bool(_TIME.fullmatch(value))


def _by_level(name: str, values: list[Any]) -> Colours:
    labels = list(map(text, values))
    order = {
        label: (0, value) if _is_number(value) else (1, label) for label, value in zip(labels, values, strict=True)
    }
    commonest = dict(Counter(labels).most_common(MAX_LEVELS))
    styles = {label: f"c{i}" for i, label in enumerate(sorted(commonest, key=order.__getitem__))}
    legend, remark = {style: label for label, style in styles.items()}, ""
    if others := len(order) - len(styles):
        legend["rest"] = f"{others:,} more"
        remark = f"The {len(styles)} commonest of {len(order):,} values have a colour."
    return Colours(name, legend, [styles.get(label, "rest") for label in labels], remark)


def _by_size(name: str, values: list[Any]) -> Colours:
    """In fifths. Times sort as their text does."""
    are_times = any(map(_is_time, values))
    sizes = np.array([value or "" for value in values]) if are_times else np.array(values, float)
    known = sizes != "" if are_times else np.isfinite(sizes)
    ordered = np.sort(sizes[known])
    fifths = np.searchsorted(ordered[(np.arange(1, 5) * len(ordered) - 1) // 5], sizes)
    length = 10 if are_times and len({size[:10] for size in ordered}) > 5 else 16  # the day, or the minute too
    legend = {}
    for fifth in np.unique(fifths[known]):
        ends = np.sort(sizes[known & (fifths == fifth)])[[0, -1]]
        legend[f"q{fifth}"] = " to ".join(dict.fromkeys(end[:length] if are_times else number(end) for end in ends))
    styles = [f"q{fifth}" if is_known else "rest" for fifth, is_known in zip(fifths, known, strict=True)]
    return Colours(name, legend | ({} if known.all() else {"rest": "missing"}), styles)
