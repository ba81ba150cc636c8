"""The charts of the model itself: scree, loadings and the correlation circle."""

import math
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from pca_ops.report.facts import Facts
from pca_ops.report.svg import BOTTOM, HEIGHT, WIDTH, Axis, Plot, picture, round_step, tag
from pca_ops.report.words import percent, shorten, signed, text

HEAT_MAP_FEATURES, HEAT_MAP_COMPONENTS = 32, 12
LABELLED_ARROWS, CIRCLE_DOTS = 16, 2000
RADIUS, LINE_HEIGHT = 138, 15


def component_title(facts: Facts, i: int) -> str:
    return f"PC{i + 1} ({percent(facts.ratios[i])})"


def scree(facts: Facts) -> Markup:
    ratios, k = facts.ratios.tolist(), len(facts.ratios)
    step, every = round_step(max(ratios) / 5), max(1, int(round_step(k / 14)))
    top, spare = 5 * step, max(0, 3 - k) / 2
    numbered = [(i, str(i)) for i in range(every, k + 1, every)]
    plot = Plot(
        Axis("Component", 0.4 - spare, k + 0.6 + spare, ticks=numbered),
        Axis("Share of the variance", 0, top, ticks=[(i * step, f"{100 * i * step:g}%") for i in range(6)]),
        margin=62,
        upright_grid=False,
    )
    for i in range(6):
        plot.add("text", f"{20 * i}%", x=plot.right + 8, y=plot.y(i * step) + 4)
    plot.side_title("Cumulative", WIDTH - 4)
    totals, width = np.cumsum(ratios).tolist(), (plot.x(1) - plot.x(0)) * (0.7 if k <= 60 else 1)
    hovers = [f"PC{i + 1}: {percent(ratios[i])}, cumulative {percent(totals[i])}" for i in range(k)]
    for i, ratio in enumerate(ratios):
        plot.box(plot.x(i + 1) - width / 2, plot.y(ratio), plot.x(i + 1) + width / 2, BOTTOM, "bar c0", hovers[i])
    plot.path([(i + 1, total * top) for i, total in enumerate(totals)], "trace c1")
    for i in range(k) if k <= 40 else [k - 1]:
        plot.dot(i + 1, totals[i] * top, 3.5, "knot c1", hovers[i])
    label_x = min(plot.x(k), plot.right - 18)
    plot.add("text", percent(totals[-1]), x=label_x, y=plot.y(totals[-1] * top) - 9, class_="middle note")
    return picture(plot.marks, "Scree plot with cumulative variance")


@dataclass(frozen=True)
class HeatRow:
    feature: str
    loadings: list[float]
    communality: float


def heat_map(facts: Facts) -> list[HeatRow]:
    """Each component's strongest features, in blocks by the component that they load on most."""
    shown = facts.loadings[:, :HEAT_MAP_COMPONENTS]
    size = np.abs(shown)
    by_turns = np.argsort(-size, axis=0, kind="stable").ravel().tolist()
    chosen = sorted(list(dict.fromkeys(by_turns))[:HEAT_MAP_FEATURES], key=lambda j: (size[j].argmax(), -size[j].max()))
    return [HeatRow(facts.model.features[j], shown[j].tolist(), np.square(facts.loadings[j]).sum()) for j in chosen]


def circle(facts: Facts) -> Markup | None:
    """The longest arrows are named in the margins, where labels can't cover each other."""
    if len(facts.ratios) < 2:
        return None
    cx, cy = WIDTH / 2, HEIGHT / 2 - 8
    plane = facts.loadings[:, :2]
    tips = (plane * [RADIUS, -RADIUS] + [cx, cy]).tolist()
    order = [j for j in np.argsort(-np.hypot(*plane.T), kind="stable")[:CIRCLE_DOTS] if plane[j].any()]
    named = order[:LABELLED_ARROWS]
    marks = [
        tag("circle", cx=cx, cy=cy, r=RADIUS, class_="zero"),
        tag("circle", cx=cx, cy=cy, r=RADIUS / 2, class_="grid"),
        tag("path", d=f"M{cx - RADIUS} {cy}h{2 * RADIUS}M{cx} {cy - RADIUS}v{2 * RADIUS}", class_="zero"),
        tag("text", f"{component_title(facts, 0)} →", x=cx, y=HEIGHT - 6, class_="middle axis"),
        tag("text", f"↑ {component_title(facts, 1)}", x=cx, y=14, class_="middle axis"),
    ]

    def hover(j: int) -> str:
        return f"{text(facts.model.features[j])}: {signed(plane[j, 0])} on PC1, {signed(plane[j, 1])} on PC2"

    for j in order[LABELLED_ARROWS:]:
        marks.append(tag("circle", cx=tips[j][0], cy=tips[j][1], r=2.2, class_="dot rest", hover=hover(j)))
    for side in (-1, 1):
        ours = sorted((j for j in named if (plane[j, 0] >= 0) == (side > 0)), key=lambda j: tips[j][1])
        for j, y in zip(ours, _spread([tips[j][1] for j in ours], 32, HEIGHT - 36), strict=True):
            x, label = cx + side * (RADIUS + 12), shorten(facts.model.features[j], 20)
            parts = [
                tag("line", x1=tips[j][0], y1=tips[j][1], x2=x - side * 3, y2=y, class_="leader"),
                _arrow(cx, cy, *tips[j]),
                tag("text", label, x=x, y=y + 4, class_="label" if side > 0 else "label end"),
            ]
            marks.append(tag("g", Markup("").join(parts), class_="feature", hover=hover(j)))
    return picture(marks, "Correlation circle")


def _arrow(x0: float, y0: float, x: float, y: float) -> Markup:
    angle = math.atan2(y - y0, x - x0)
    left, right = (f"{x - 7 * math.cos(angle + turn):.1f} {y - 7 * math.sin(angle + turn):.1f}" for turn in (-0.4, 0.4))
    return tag("path", d=f"M{x0} {y0}L{x:.1f} {y:.1f}M{left}L{x:.1f} {y:.1f}L{right}", class_="arrow c0")


def _spread(wanted: list[float], first: float, last: float) -> list[float]:
    """Heights a line apart, in the same order, and near those wanted: the mean of pushing down and pushing up."""
    offsets = LINE_HEIGHT * np.arange(len(wanted))
    packed = np.array(wanted) - offsets
    even = (np.maximum.accumulate(packed) + np.minimum.accumulate(packed[::-1])[::-1]) / 2
    return (np.clip(even, first, last - offsets.max(initial=0)) + offsets).tolist()
