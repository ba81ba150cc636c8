"""Axes and marks as inline SVG. Colours come from the page's style sheet, so one drawing serves both themes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup, escape

from pca_ops.report.words import number

WIDTH, HEIGHT = 560, 360
LEFT, TOP, BOTTOM = 62, 14, HEIGHT - 44

Ticks = Sequence[tuple[float, str]]


def tag(name: str, content: Any = "", *, hover: str | None = None, **attributes: Any) -> Markup:
    """An element, with all text escaped. `hover` is its tooltip."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{f"{value:.1f}" if isinstance(value, float) else escape(value)}"'
        for key, value in attributes.items()
    )
    title = f"<title>{escape(hover)}</title>" if hover else ""
    return Markup(f"<{name}{pairs}>{title}{escape(content)}</{name}>")


def picture(marks: Iterable[Markup], label: str) -> Markup:
    return tag("svg", Markup("").join(marks), viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=label)


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that reaches `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(m * power for m in (1, 2, 5, 10) if m * power >= least * (1 - 1e-9))


@dataclass(frozen=True)
class Axis:
    """Linear; with a `knee`, logarithmic beyond it, so that one wild row can't squash all the others."""

    title: str
    low: float
    high: float
    knee: float | None = None
    ticks: Ticks | None = None
    label: Callable[[float], str] = number

    @classmethod
    def around(cls, title: str, values: Iterable[float], usual: float, **more: Any) -> "Axis":
        """An axis for 0 and these values, most of which lie within `usual` of 0."""
        points = np.array([0.0, *values])
        low, high = float(points.min()), float(points.max())
        if low == high:
            return cls(title, 0, 1, **more)
        knee = usual / 2 if usual > 0 and max(high, -low) > 4 * usual else None
        ends = np.arcsinh([low / knee, high / knee]) if knee else np.array([low, high])
        ends += 0.04 * np.ptp(ends) * np.array([-(low < 0), 1])
        low, high = (np.sinh(ends) * knee if knee else ends).tolist()
        return cls(title, low, high, knee, **more)

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        at, low, high = (math.asinh(v / self.knee) if self.knee else v for v in (value, self.low, self.high))
        return float((at - low) / (high - low))

    def marks(self) -> Ticks:
        if self.ticks is not None:
            return self.ticks
        if not self.knee:
            step = round_step((self.high - self.low) / 7)
            steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
            return [(i * step, self.label(i * step)) for i in steps]
        powers = range(math.floor(math.log10(self.knee)), math.ceil(math.log10(max(self.high, -self.low))) + 1)
        chosen = [0.0]
        for value in (sign * m * 10.0**power for m in (1, 5, 2) for power in powers for sign in (1, -1)):
            if self.low <= value <= self.high and all(abs(self.share(value) - self.share(v)) > 0.11 for v in chosen):
                chosen.append(value)
        return [(value, self.label(value)) for value in chosen]


class Plot:
    """A frame with two axes, to which marks are added in the data's units."""

    def __init__(self, across: Axis, up: Axis, *, margin: int = 18, upright_grid: bool = True) -> None:
        self.across, self.up, self.right = across, up, WIDTH - margin
        self.marks: list[Markup] = []
        for value, label in up.marks():
            self.level(value, "zero" if value == 0 else "grid")
            self.add("text", label, x=LEFT - 8, y=self.y(value) + 4, class_="end")
        for value, label in across.marks():
            if upright_grid:
                self.upright(value, "zero" if value == 0 else "grid")
            self.add("text", label, x=self.x(value), y=BOTTOM + 17, class_="middle")
        self.add("text", _titled(across), x=(LEFT + self.right) / 2, y=HEIGHT - 6, class_="middle axis")
        self.side_title(_titled(up), 12)

    def x(self, value: float) -> float:
        return LEFT + self.across.share(value) * (self.right - LEFT)

    def y(self, value: float) -> float:
        return BOTTOM - self.up.share(value) * (BOTTOM - TOP)

    def add(self, name: str, content: Any = "", **attributes: Any) -> None:
        self.marks.append(tag(name, content, **attributes))

    def side_title(self, title: str, x: int) -> None:
        self.add("text", title, transform=f"translate({x} {(TOP + BOTTOM) / 2}) rotate(-90)", class_="middle axis")

    def level(self, value: float, style: str) -> None:
        self.add("line", x1=LEFT, x2=self.right, y1=self.y(value), y2=self.y(value), class_=style)

    def upright(self, value: float, style: str) -> None:
        self.add("line", x1=self.x(value), x2=self.x(value), y1=TOP, y2=BOTTOM, class_=style)

    def dot(self, x: float, y: float, radius: float, style: str, hover: str, **more: Any) -> None:
        self.add("circle", cx=self.x(x), cy=self.y(y), r=radius, class_=style, hover=hover, **more)

    def path(self, points: Iterable[tuple[float, float]], style: str) -> None:
        self.add("polyline", points=" ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in points), class_=style)


def _titled(axis: Axis) -> str:
    return f"{axis.title} · log scale far from 0" if axis.knee else axis.title
