"""matplotlib lays a chart out, and the page's style sheet paints it, so one drawing serves both themes.

No user's text reaches matplotlib, which would read `$` as maths and lacks most of the world's glyphs. Names go
into tooltips, or into the HTML around a chart.
"""

import io
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
from markupsafe import Markup
from matplotlib import style, ticker
from matplotlib.artist import Artist
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from pca_ops.report.words import compact

WIDTH = 420  # the style sheet sizes text by how far a chart is stretched from this

_SETTINGS = {
    "svg.fonttype": "none",  # text stays text
    "font.size": 14,  # the largest that the style sheet sets
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.04,
    "axes.ymargin": 0.04,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
}
_DRAWING = threading.Lock()  # matplotlib's settings are global, and a web server draws on many threads


@dataclass(frozen=True)
class Picture:
    svg: Markup
    across: str = ""  # the axes' titles
    up: str = ""


@dataclass(frozen=True)
class Mark:
    style: str  # classes of the style sheet
    hover: str | None = None
    group: str | None = None  # that a click chooses, in Airflow


@contextmanager
def chart(name: str, height: int = 270, width: int = WIDTH) -> Iterator["Chart"]:
    """A chart that no matplotlibrc affects. The salt keeps its ids apart from those of the page's other charts."""
    with _DRAWING, style.context(["default", {**_SETTINGS, "svg.hashsalt": name}]):
        yield Chart(name, width, height)


class Chart:
    def __init__(self, name: str, width: int, height: int) -> None:
        self._name, self._marks = name, dict[str, Mark | Sequence[Mark]]()
        self._figure = Figure((width / 72, height / 72), dpi=72, frameon=False)
        self._canvas = FigureCanvasSVG(self._figure)
        self.axes = self._figure.add_subplot(frameon=False)
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(lambda value, _: compact(value))

    def paint(self, artist: Artist, style: str, hover: str | None = None) -> None:
        self._remember(artist, Mark(style, hover))

    def _remember(self, artist: Artist, marks: Mark | Sequence[Mark]) -> None:
        artist.set_gid(gid := f"mark{len(self._marks)}")
        self._marks[gid] = marks

    def dots(self, xs: Any, ys: Any, radius: float, marks: Sequence[Mark]) -> None:
        if marks:
            (line,) = self.axes.plot(xs, ys, "o", markersize=2 * radius, clip_on=False, in_layout=False, zorder=3)
            self._remember(line, marks)

    def line(self, xs: Any, ys: Any, style: str) -> None:
        self.paint(self.axes.plot(xs, ys, clip_on=False, in_layout=False)[0], style)

    def note(self, text: str, at: tuple[Any, Any], offset: tuple[float, float], **placing: Any) -> None:
        note = self.axes.annotate(text, at, offset, textcoords="offset points", zorder=4, **placing)
        self.paint(note, "note")

    def tame(self, axis: str, values: Sequence[float], usual: float) -> str:
        """Where some values lie far beyond the `usual` size, go logarithmic there, or they would squash the rest.

        It returns what to add to the axis's title.
        """
        low, high = min(0, min(values)), max(0, max(values))
        if not 0 < 5 * usual < (reach := max(high, -low)):
            return ""
        near = ticker.MaxNLocator(2 if low < 0 else 3, steps=[1, 2, 3, 4, 5, 10]).tick_values(0, 1.2 * usual)
        knee = float(near[-1])
        decades = float(np.log10(reach / knee))
        low, high = (end * 1.1 * max(abs(end) / knee, 1) ** 0.08 for end in (low, high))
        getattr(self.axes, f"set_{axis}scale")("symlog", linthresh=knee, linscale=1.6 * decades)
        far = knee * 10 ** (decades * np.array([0.9] if low < 0 else [0.45, 0.95]))
        ticks = np.array([*near, *(float(f"{tick:.0e}") for tick in far)])
        ticks = np.unique([tick for tick in [*-ticks, *ticks] if low <= tick <= high])
        getattr(self.axes, f"set_{axis}ticks")(ticks, map(compact, ticks))
        self.axes.minorticks_off()
        for start, end in ((-knee, low), (knee, high)):
            if abs(end) > knee:
                self.paint((self.axes.axvspan if axis == "x" else self.axes.axhspan)(start, end, zorder=0), "far")
        self.axes.set(**{f"{axis}lim": (low, high)})
        return " · log scale where shaded"

    def picture(self, across: str = "", up: str = "") -> Picture:
        self._figure.tight_layout(pad=0.3)
        self._canvas.print_svg(drawn := io.StringIO(), metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        root = ElementTree.fromstring(drawn.getvalue())
        _unpaint(root)
        for group in root.findall(".//g[@id]"):
            gid = group.attrib.pop("id")
            marks = self._marks.get(gid) or Mark(re.sub(r"[_\d]+$", "", gid))  # such as xtick_3
            if isinstance(marks, Mark):
                _describe(group, marks)
            else:
                for dot, mark in zip(group.findall(".//use"), marks, strict=True):
                    _describe(dot, mark)
        root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": self._name}
        return Picture(Markup(ElementTree.tostring(root, "unicode")), across, up)


def _unpaint(root: ElementTree.Element) -> None:
    """Leave only geometry, as HTML spells SVG."""
    for element in root.iter():
        element.tag, element.tail, attributes = element.tag.rpartition("}")[2], None, element.attrib
        if anchor := re.search(r"text-anchor: (\w+)", attributes.pop("style", "")):
            attributes["text-anchor"] = anchor[1]
        if element.tag == "use":
            place = {axis: f"{float(attributes[axis]):.1f}" for axis in "xy"}
            element.attrib = {"href": attributes["{http://www.w3.org/1999/xlink}href"], **place}
    for definitions in root.findall("defs[style]"):
        root.remove(definitions)


def _describe(element: ElementTree.Element, mark: Mark) -> None:
    element.set("class", mark.style)
    if mark.group is not None:
        element.set("data-group", mark.group)
    if mark.hover:
        element.insert(0, title := ElementTree.Element("title"))
        title.text = mark.hover
