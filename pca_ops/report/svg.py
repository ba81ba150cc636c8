"""Axes and marks as inline SVG. Colours come from the page's style sheet, so one drawing serves both themes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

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


def compact(value: float) -> str:
    """A tick's label, short enough for the margin."""
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1000 * size:
            return number(value / size) + letter
    return number(value)


@dataclass(frozen=True)
class Axis:
    """Linear; with a `knee`, logarithmic beyond it, so that one wild row can't squash all the others."""

    title: str
    low: float
    high: float
    knee: float | None = None
    ticks: Ticks | None = None
    label: Callable[[float], str] = compact

    @classmethod
    def around(cls, title: str, values: Iterable[float], usual: float, **more: Any) -> "Axis":
        """An axis for 0 and these values, most of which lie within `usual` of 0."""
        points = [0.0, *values]
        low, high = min(points), max(points)
        if low == high:
            return cls(title, 0, 1, **more)
        if not 0 < 5 * usual < max(high, -low):
            margin = 0.04 * (high - low)
            return cls(title, low - margin * (low < 0), high + margin, **more)
        knee = round_step(usual / 4) * math.ceil(1.3 * usual / round_step(usual / 4))
        low, high = (end * 1.1 * max(abs(end) / knee, 1) ** 0.1 for end in (low, high))
        return cls(title, low, high, knee, **more)

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        at, low, high = map(self._bent, (value, self.low, self.high))
        return float((at - low) / (high - low))

    def _bent(self, value: float) -> float:
        if not self.knee or abs(value) <= self.knee:
            return value
        beyond = math.log(abs(value) / self.knee) / math.log(max(self.high, -self.low) / self.knee)
        return math.copysign(self.knee * (1 + 0.7 * beyond), value)

    def far_spans(self) -> list[tuple[float, float]]:
        """The logarithmic stretches."""
        spans = [(self.low, -self.knee), (self.knee, self.high)] if self.knee else []
        return [(start, end) for start, end in spans if start < end]

    def marks(self) -> Ticks:
        if self.ticks is not None:
            return self.ticks
        low, high = (max(self.low, -self.knee), min(self.high, self.knee)) if self.knee else (self.low, self.high)
        step = round_step((high - low) / (4 if self.knee else 7))
        chosen = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
        powers = range(math.floor(math.log10(step)), math.ceil(math.log10(max(self.high, -self.low))))
        for value in (sign * m * 10.0**power for m in (1, 5, 2) for power in reversed(powers) for sign in (1, -1)):
            is_far = any(start <= value <= end for start, end in self.far_spans())
            if is_far and all(abs(self.share(value) - self.share(other)) > 0.08 for other in chosen):
                chosen.append(value)
        return [(value, self.label(value)) for value in chosen]


class Plot:
    """A frame with two axes, to which marks are added in the data's units."""

    def __init__(self, across: Axis, up: Axis, *, margin: int = 18, upright_grid: bool = True) -> None:
        self.across, self.up, self.right = across, up, WIDTH - margin
        self.marks: list[Markup] = []
        for start, end in across.far_spans():
            self.box(self.x(start), TOP, self.x(end), BOTTOM, "far")
        for start, end in up.far_spans():
            self.box(LEFT, self.y(end), self.right, self.y(start), "far")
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

    def box(self, left: float, top: float, right: float, bottom: float, style: str, hover: str | None = None) -> None:
        """Its edges are in the picture's units."""
        self.add("rect", x=left, y=top, width=right - left, height=bottom - top, class_=style, hover=hover)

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
    return f"{axis.title} · log scale where shaded" if axis.knee else axis.title
