"""Which kept column colours the scores, and the colour of each row."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from pca_ops.report.scores import Row
from pca_ops.report.words import number, text

MAX_LEVELS = 10  # as many as the style sheet has colours


@dataclass(frozen=True)
class Colours:
    column: str | None
    legend: dict[str, str]  # style: what it stands for
    styles: list[str]  # of each row


def colours(rows: list[Row], *, asked: bool) -> Colours:
    """By the first kept column with a few levels, else the first of numbers. One that was `asked` for always suits."""
    columns = {name: [row.kept[name] for row in rows] for name in (rows[0].kept if rows else [])}
    levels = {name: len(set(map(text, values))) for name, values in columns.items()}
    for name, values in columns.items():
        if 1 < levels[name] <= MAX_LEVELS:
            return _by_level(name, values)
    for name, values in columns.items():
        if levels[name] > 1 and all(value is None or _is_number(value) for value in values):
            return _by_size(name, np.array(values, float))
    for name, values in columns.items():
        if asked or 1 < levels[name] < len(rows) / 5:
            return _by_level(name, values)
    return Colours(None, {}, ["c0"] * len(rows))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal)


def _by_level(name: str, values: list[Any]) -> Colours:
    labels = list(map(text, values))
    order = {
        label: (0, value) if _is_number(value) else (1, label) for label, value in zip(labels, values, strict=True)
    }
    commonest = Counter(labels).most_common(MAX_LEVELS if len(order) <= MAX_LEVELS else MAX_LEVELS - 2)
    styles = {label: f"c{i}" for i, label in enumerate(sorted(dict(commonest), key=order.__getitem__))}
    legend = {style: label for label, style in styles.items()} | ({"rest": "others"} if order.keys() - styles else {})
    return Colours(name, legend, [styles.get(label, "rest") for label in labels])


def _by_size(name: str, values: np.ndarray) -> Colours:
    known = np.isfinite(values)
    edges = np.quantile(values[known], np.linspace(0, 1, 6))
    fifths = np.searchsorted(edges[1:-1], values)
    legend = {f"q{i}": f"{number(edges[i])} to {number(edges[i + 1])}" for i in np.unique(fifths[known])}
    styles = [f"q{fifth}" if is_known else "rest" for fifth, is_known in zip(fifths, known, strict=True)]
    return Colours(name, legend | ({} if known.all() else {"rest": "missing"}), styles)
