"""The charts of the model itself: the scree and the correlation circle."""

import numpy as np
from matplotlib import patches, ticker

from pca_ops.report.charts.canvas import Mark, Picture, chart
from pca_ops.report.facts import Facts
from pca_ops.report.loadings import BADGE_GAP, Bundle
from pca_ops.report.words import percent, signed, text

MAX_BARS = 120
CIRCLE_DOTS = 2000
CIRCLE_SIZE = 310


def scree(facts: Facts) -> Picture:
    shares, k = facts.spectrum, len(facts.ratios)
    totals, places = np.minimum(np.cumsum(shares), 1), np.arange(1, len(shares) + 1)
    hovers = [
        f"{facts.component(i) if i < k else f'Component {i + 1}, dropped'}: "
        f"{percent(shares[i])}, cumulative {percent(totals[i])}"
        for i in range(len(shares))
    ]
    with chart("Scree plot with cumulative variance") as c:
        if len(shares) <= MAX_BARS:
            for i, bar in enumerate(c.axes.bar(places, shares, 0.72)):
                c.paint(bar, "bar c0" if i < k else "bar rest", hovers[i])
        else:
            c.paint(c.axes.stairs(shares[:k], np.arange(k + 1) + 0.5, fill=True), "bar c0")
            c.paint(c.axes.stairs(shares[k:], np.arange(k, len(shares) + 1) + 0.5, fill=True), "bar rest")
        # Five steps on both sides, so that they share their grid lines.
        top = 5 * next(step for step in np.outer(10.0 ** np.arange(-6, 0), [1, 2, 5]).flat if 5 * step >= max(shares))
        c.line(places, totals * top, "trace c1")
        knots = list(range(len(shares))) if len(shares) <= 30 else [k - 1]
        c.dots(places[knots], totals[knots] * top, 2.8, [Mark("knot c1", hovers[i]) for i in knots])
        c.note(percent(totals[k - 1]), (k, totals[k - 1] * top), (0, 7), ha="center")

        spare = max(0, 3 - len(shares)) / 2
        c.axes.set(xlim=(0.4 - spare, len(shares) + 0.6 + spare), ylim=(0, top))
        numbered = ticker.MaxNLocator(12 if len(shares) < 100 else 7, integer=True, steps=[1, 2, 5, 10]).tick_values(
            0.5, len(shares) + 1
        )
        c.axes.set_xticks([place for place in numbered if 1 <= place <= len(shares)])
        c.axes.grid(False, axis="x")
        fifths = np.linspace(0, 1, 6)
        c.axes.set_yticks(fifths * top, [f"{100 * share:.3g}%" for share in fifths * top])
        if top < 0.99:
            right = c.axes.secondary_yaxis("right")
            right.set_yticks(fifths * top, [f"{share:.0%}" for share in fifths])
            right.tick_params(right=False)
            c.paint(right, "cumulative c1")
        return c.picture("Component", "Share of the variance")


def circle(facts: Facts, bundles: list[Bundle]) -> Picture:
    """Each bundle of arrows has a colour and a number, which the page's key turns into names."""
    plane = facts.loadings[:, :2]

    def hover(j: int) -> str:
        first, second = (f"{signed(plane[j, i])} on {facts.component(i)}" for i in (0, 1))
        return f"{text(facts.model.features[j])}: {first}, {second}"

    with chart("Correlation circle", CIRCLE_SIZE, CIRCLE_SIZE) as c:
        reach = 1 + 2 * BADGE_GAP
        c.axes.set(xlim=(-reach, reach), ylim=(-reach, reach), xticks=[], yticks=[])
        c.paint(c.axes.add_patch(patches.Circle((0, 0), 1)), "zero")
        c.paint(c.axes.add_patch(patches.Circle((0, 0), 0.5)), "grid")
        c.line([-1, 1, np.nan, 0, 0], [0, 0, np.nan, -1, 1], "zero")
        named = {j for bundle in bundles for j in bundle.features}
        rest = [j for j in np.argsort(-np.hypot(*plane.T))[:CIRCLE_DOTS] if j not in named and plane[j].any()]
        c.dots(plane[rest, 0], plane[rest, 1], 2, [Mark("dot rest", hover(j)) for j in rest])
        for i, bundle in enumerate(bundles):
            for j in bundle.features:
                arrow = patches.FancyArrowPatch(
                    (0, 0), plane[j], arrowstyle="->", mutation_scale=13, shrinkA=0, shrinkB=0, zorder=3
                )
                c.paint(c.axes.add_patch(arrow), f"arrow c{i}", hover(j))
        for i, bundle in enumerate(bundles):
            c.dots(*bundle.badge, 9, [Mark(f"number c{i}", "\n".join(map(hover, bundle.features)))])
            c.note(str(i + 1), bundle.badge, (0, -4.2), ha="center")
        return c.picture(facts.axis_title(0), facts.axis_title(1))
